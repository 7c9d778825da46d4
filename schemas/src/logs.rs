//! Instances' output on its way from cells to readers. Only the request for it is ever stored.

use std::collections::HashMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checks, ID_BYTES_MAX, Validate};
use crate::input::Input;
use crate::{Timestamp, is_default, setters};

/// Which lines to read. The default is all that the cells have kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct LogQuery {
    /// Only this index.
    #[serde(skip_serializing_if = "is_default")]
    pub index: Option<u32>,
    /// Only this instance.
    #[serde(skip_serializing_if = "is_default")]
    pub instance: Option<String>,
    /// Go on as more is written. For a task, the stream ends when the task has.
    #[serde(skip_serializing_if = "is_default")]
    pub follow: bool,
    /// Start with only this many of the last lines that each cell has of each index.
    #[serde(skip_serializing_if = "is_default")]
    pub tail: Option<u32>,
    /// Only lines from this time on, in Unix nanoseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<Timestamp>,
}

impl LogQuery {
    /// Every line that is kept.
    pub fn all() -> Self {
        Self::default()
    }

    setters! {
        /// Keeps one index.
        index: u32 => Some(index);
        /// Keeps one instance.
        instance: impl Into<String> => Some(instance.into());
        /// Goes on as more is written.
        follow: bool => follow;
        /// Starts with only the last lines of each index.
        tail: u32 => Some(tail);
        /// Keeps the lines from this time on.
        since: impl Into<Timestamp> => Some(since.into());
    }

    /// Whether a line of this instance is wanted. The attempts at a task are asked for by the start of their names.
    #[doc(hidden)]
    pub fn wants(&self, instance: Option<&str>) -> bool {
        self.instance.as_ref().is_none_or(|wanted| {
            let rest = instance.and_then(|instance| instance.strip_prefix(wanted));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        })
    }
}

impl Validate for LogQuery {
    fn check(&self, checks: &mut Checks) {
        checks.optional_id("instance", &self.instance);
    }
}

impl Input for LogQuery {
    fn stand_in() -> Self {
        Self::all()
    }
}

/// One line of an instance's output, or a warning that some may be missing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct LogLine {
    /// The cell that it comes from.
    #[serde(skip_serializing_if = "is_default")]
    pub cell_id: String,
    /// The index that wrote it.
    #[serde(skip_serializing_if = "is_default")]
    pub index: Option<u32>,
    /// The instance that wrote it. Lines that release 0.1.0 kept have no instance and no time.
    #[serde(skip_serializing_if = "is_default")]
    pub instance: Option<String>,
    /// When, by its cell's clock, in Unix nanoseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub time: Option<Timestamp>,
    /// The line, without its end. Bytes that are not UTF-8 are replaced.
    pub text: String,
    /// The text is no output, but says why some may be missing.
    #[serde(skip_serializing_if = "is_default")]
    pub warning: bool,
}

impl LogLine {
    #[doc(hidden)]
    pub fn warning(text: String) -> Self {
        Self { text, warning: true, ..Self::default() }
    }
}

/// Asks one cell to send a log to the daemon that has a reader for it. It expires within seconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LogRequest {
    /// The cell.
    pub cell_id: String,
    /// Names the feed that the lines go to.
    pub feed: String,
    /// The process or task whose log it is.
    pub name: String,
    /// Which of its lines.
    pub query: LogQuery,
    /// The daemon's own URL, for a cell that does not have it among its servers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub daemon: Option<String>,
}

impl LogRequest {
    #[doc(hidden)]
    pub fn new(cell_id: &str, feed: String, name: &str, query: LogQuery, daemon: Option<String>) -> Self {
        Self { cell_id: cell_id.to_owned(), feed, name: name.to_owned(), query, daemon }
    }
}

/// Some lines that a cell sends. One with none shows that the cell is still there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LogBatch {
    /// Counts the feed's batches from 1, so that one can be sent again.
    pub number: u64,
    /// In order of index and then time, until the cell has caught up.
    pub lines: Vec<LogLine>,
    /// All that had been written when the request came has been sent now.
    pub caught_up: bool,
}

impl Validate for LogBatch {
    fn check(&self, checks: &mut Checks) {
        let longest = self.lines.iter().filter_map(|line| Some(line.instance.as_ref()?.len())).max();
        checks.bytes("lines.instance", longest.unwrap_or(0), ID_BYTES_MAX);
    }
}

impl Input for LogBatch {
    fn stand_in() -> Self {
        Self::default()
    }
}

/// How far a stream of lines has got, so that it can be asked for again with no gap and no repeat.
#[derive(Default)]
pub struct LogPosition {
    /// For each instance, the time of its last line and how many lines have had that time.
    reached: HashMap<Option<String>, (Option<Timestamp>, usize)>,
    /// The same when the stream last broke, less what has been passed over since.
    repeats: HashMap<Option<String>, (Option<Timestamp>, usize)>,
    latest: Option<Timestamp>,
    /// For each cell and index, the time at which its backlog began. A tail may have cut off lines of that time too.
    firsts: HashMap<(String, Option<u32>), Option<Timestamp>>,
    is_past_backlog: bool,
    /// Lines that the tail left out may come now.
    is_past_tail: bool,
}

impl LogPosition {
    /// Covers the lines of other instances that were still on their way, and cells whose clocks differ.
    const OVERLAP: Duration = Duration::from_secs(60);
    /// Beyond this many, the instances that can no longer be repeated are forgotten.
    const INSTANCES_MAX: usize = 20_000;

    /// Notes a line, and says whether it is new.
    pub fn advance(&mut self, line: &LogLine) -> bool {
        if line.warning {
            return true;
        }
        let log = || (line.cell_id.clone(), line.index);
        if self.is_past_tail && self.firsts.get(&log()).is_some_and(|first| line.time <= *first) {
            return false;
        } else if !self.is_past_backlog && self.firsts.len() < Self::INSTANCES_MAX {
            self.firsts.entry(log()).or_insert(line.time);
        }
        match self.repeats.get_mut(&line.instance) {
            Some((time, _)) if line.time < *time => return false,
            Some((time, count @ 1..)) if line.time == *time => {
                *count -= 1;
                return false;
            }
            Some(_) => _ = self.repeats.remove(&line.instance),
            None => {}
        }
        if self.reached.len() >= Self::INSTANCES_MAX {
            let oldest = self.restart_time();
            self.reached.retain(|_, (time, _)| *time >= oldest);
        }
        let reached = self.reached.entry(line.instance.clone()).or_default();
        *reached = (line.time, if reached.0 == line.time { reached.1 + 1 } else { 1 });
        self.latest = self.latest.max(line.time);
        true
    }

    /// Notes that all which had been written before the stream began has come.
    pub fn end_backlog(&mut self) {
        self.is_past_backlog = true;
    }

    fn restart_time(&self) -> Option<Timestamp> {
        let overlap = Self::OVERLAP.as_nanos() as u64;
        self.latest.map(|latest| Timestamp::from_unix_nanos(latest.unix_nanos().saturating_sub(overlap)))
    }

    /// What to ask for after a stream for `query` has broken. A backlog comes index by index, so unless the stream
    /// `had_caught_up`, its latest time says nothing of the indices that were still to come.
    pub fn resume(&mut self, query: &LogQuery, had_caught_up: bool) -> LogQuery {
        self.repeats = self.reached.clone();
        match self.restart_time().filter(|_| had_caught_up) {
            Some(time) => {
                self.is_past_tail = self.is_past_backlog && query.tail.is_some();
                LogQuery { tail: None, since: query.since.max(Some(time)), ..query.clone() }
            }
            None => query.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_a_tail_left_out_stays_out() {
        let line = |(text, nanos): (&str, u64)| LogLine {
            time: Some(Timestamp::from_unix_nanos(nanos)),
            text: text.to_owned(),
            ..LogLine::default()
        };
        let (lines, mut position) =
            ([("a", 1), ("b", 2), ("c", 2), ("d", 2), ("e", 3)].map(line), LogPosition::default());
        assert!(position.advance(&lines[3]));
        position.end_backlog();
        assert_eq!(position.resume(&LogQuery::all().tail(1), true).tail, None);
        assert_eq!(lines.map(|line| position.advance(&line)), [false, false, false, false, true]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_stream_that_breaks_anywhere_gives_each_line_once(
            steps in prop::collection::vec((0..3_u8, prop::sample::select(&[0, 0, 1, 50][..])), 0..40),
            breaks in prop::collection::vec(0..40_usize, 0..4),
        ) {
            let mut seconds = 1_000;
            let lines = Vec::from_iter(steps.iter().enumerate().map(|(number, (instance, gap))| {
                seconds += gap;
                let time = Some(Timestamp::from_unix_nanos(seconds * 1_000_000_000));
                LogLine { instance: Some(instance.to_string()), time, text: number.to_string(), ..LogLine::default() }
            }));
            let (mut position, mut query, mut read) = (LogPosition::default(), LogQuery::all(), Vec::new());
            for count in breaks.into_iter().chain([usize::MAX]) {
                let sent = lines.iter().filter(|line| line.time >= query.since).take(count);
                read.extend(sent.filter(|line| position.advance(line)).cloned());
                query = position.resume(&LogQuery::all(), true);
            }
            prop_assert_eq!(read, lines);
        }
    }
}
