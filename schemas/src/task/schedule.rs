//! When a scheduled task runs.

use std::fmt;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::check::{Checks, NAME_BYTES_MAX, Validate, quoted};
use crate::{Timestamp, is_default, setters};

/// The times at which a task runs. In JSON, a cron line alone may stand for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Schedule {
    /// Minute, hour, day, month and weekday, such as `30 2 * * *`; or a word such as `@daily`. Seconds may come first.
    pub cron: String,
    /// The name of its time zone, such as `Europe/Paris`; UTC by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_zone: Option<String>,
    /// Whether a run starts while an earlier one is unfinished. By default that time is skipped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlap: bool,
}

impl Schedule {
    /// A schedule in UTC, whose runs do not overlap.
    pub fn new(cron: impl Into<String>) -> Self {
        Self { cron: cron.into(), time_zone: None, overlap: false }
    }

    setters! {
        /// Sets the time zone.
        time_zone: impl Into<String> => Some(time_zone.into());
        /// Sets whether runs may overlap.
        overlap: bool => overlap;
    }

    /// As in Vixie cron, a time with no wildcard comes once on a day when clocks skip it or repeat it.
    fn pattern(&self) -> Result<Cron, croner::errors::CronError> {
        let parser = CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
        parser.sloppy_ranges(true).build().parse(self.cron.trim())
    }

    fn zone(&self) -> Option<TimeZone> {
        self.time_zone.as_deref().map_or(Some(TimeZone::UTC), |name| TimeZone::get(name.trim()).ok())
    }

    /// Its first time after `time`.
    #[doc(hidden)]
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let second = jiff::Timestamp::from_second(i64::try_from(time.unix_nanos() / 1_000_000_000).ok()?).ok()?;
        let next = self.pattern().ok()?.find_next_occurrence(&second.to_zoned_datetime(self.zone()?), false).ok()?;
        next.timestamp().as_nanosecond().try_into().ok().map(Timestamp::from_unix_nanos)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.cron, self.time_zone.as_deref().unwrap_or("UTC"))
    }
}

impl Validate for Schedule {
    fn check(&self, checks: &mut Checks) {
        if self.cron.len() > NAME_BYTES_MAX {
            checks.bytes("cron", self.cron.len(), NAME_BYTES_MAX);
        } else if let Err(error) = self.pattern() {
            checks.fail("cron", format!("{} is not a cron line such as \"30 2 * * *\": {error}", quoted(&self.cron)));
        } else if Self::new(&self.cron).next_after(Timestamp::default()).is_none() {
            checks.fail("cron", format!("{} names a time that never comes", quoted(&self.cron)));
        }
        if let (Some(name), None) = (&self.time_zone, self.zone()) {
            checks.fail("time_zone", format!("{} is not the name of a time zone, such as Europe/Paris", quoted(name)));
        }
    }
}

/// Reads a cron line, or a whole schedule.
pub(super) fn line_or_object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Schedule>, D::Error> {
    struct LineOrObject;

    impl<'de> Visitor<'de> for LineOrObject {
        type Value = Option<Schedule>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a cron line, or an object such as {cron: \"30 2 * * *\", time_zone: Europe/Paris}")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_str<E>(self, line: &str) -> Result<Self::Value, E> {
            Ok(Some(Schedule::new(line)))
        }

        fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Self::Value, A::Error> {
            Schedule::deserialize(MapAccessDeserializer::new(fields)).map(Some)
        }
    }

    deserializer.deserialize_any(LineOrObject)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn times(cron: &str, zone: &str, after: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::new(cron).time_zone(zone);
        let first = Timestamp::from(humantime::parse_rfc3339(after).unwrap());
        let times = std::iter::successors(Some(first), |time| schedule.next_after(*time)).skip(1).take(count);
        times.map(|time| humantime::format_rfc3339(time.into()).to_string()[5..16].to_owned()).collect()
    }

    #[test]
    fn a_fixed_time_comes_once_when_clocks_skip_or_repeat_it() {
        let spring = times("30 2 * * *", "Europe/Paris", "2027-03-27T00:00:00Z", 3);
        assert_eq!(spring, ["03-27T01:30", "03-28T01:00", "03-29T00:30"]);
        let autumn = times("30 2,14 * * *", "Europe/Paris", "2027-10-30T20:00:00Z", 3);
        assert_eq!(autumn, ["10-31T00:30", "10-31T13:30", "11-01T01:30"]);
        // A leader that starts within the repeated hour does not find the time again.
        assert_eq!(times("30 2 * * *", "Europe/Paris", "2027-10-31T01:10:00Z", 1), ["11-01T01:30"]);
    }

    #[test]
    fn an_interval_keeps_its_pace_through_a_repeated_hour() {
        let hourly = times("@hourly", "Europe/Paris", "2027-10-30T23:30:00Z", 3);
        assert_eq!(hourly, ["10-31T00:00", "10-31T01:00", "10-31T02:00"]);
    }

    #[test]
    fn a_bad_line_or_zone_is_named() {
        for line in ["", "* * * *", "61 * * * *", "0 0 30 2 *", "nightly", "@reboot", "0 3 * * * /bin/backup"] {
            assert_eq!(Schedule::new(line).validate().unwrap_err().fields()[0].field, "cron", "{line}");
        }
        assert_eq!(Schedule::new("@daily").time_zone("Paris").validate().unwrap_err().fields()[0].field, "time_zone");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_line_panics_and_the_next_time_is_later(
            line in r"([0-9]{1,2}|\*|\*/[0-9]|[0-9]-[0-9]|L|é|[0-9]#[0-9]) ([0-9]|\*) ([0-9]|\*|L|[0-9]W) (\*|[1-9]) (\*|[0-9]|MON)",
            after in 0..4_000_000_000_000_000_000_u64,
        ) {
            let (schedule, after) = (Schedule::new(line).time_zone("America/Santiago"), Timestamp::from_unix_nanos(after));
            prop_assert!(schedule.validate().is_err() || schedule.next_after(after).is_some_and(|next| next > after));
        }
    }
}
