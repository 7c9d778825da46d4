//! A unit, its placed members, and why it is waiting.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::layout::{Description, age, facts, joined};
use super::tables;
use crate::{Connection, Error, Result, SchedulingStatus, Timestamp, Unit, UnitKey, UnitStatus};

/// More would bury the notes; `-o json` and `get members` have them all.
const MEMBERS_SHOWN_MAX: usize = 20;

#[derive(Serialize)]
pub struct Described {
    #[serde(flatten)]
    status: UnitStatus,
    notes: Vec<String>,
}

pub async fn read(client: &impl Connection, key: &UnitKey) -> Result<Described> {
    let status = client.get_unit_status(key).await?;
    if status.unit.created == 0 && status.unit.status == SchedulingStatus::Unknown && status.unit.group.is_none() {
        return Err(Error::not_found(format_args!("the unit {}", status.unit.key)));
    }
    Ok(Described { notes: explain(&status.unit, SystemTime::now().into()), status })
}

pub fn description(Described { status: UnitStatus { unit, members, .. }, notes }: &Described) -> Description {
    let group = unit.group.as_ref();
    let roles = group.into_iter().flat_map(|group| &group.min_roles).map(|(role, minimum)| {
        let counts = unit.roles.get(role).copied().unwrap_or_default();
        format!("{role} {} created and {} bound of {minimum}", counts.created, counts.bound)
    });
    let summary = facts([
        ("Unit", unit.key.to_string()),
        ("Status", unit.status.to_string()),
        (
            "Group",
            group
                .and_then(|group| Some(format!("uid {}, {}, minimum {}", group.uid, group.phase?, group.min_member)))
                .unwrap_or_default(),
        ),
        ("Members", format!("{} created, {} assumed, {} bound", unit.created, unit.assumed, unit.bound)),
        ("Roles", joined(roles)),
        ("Last change", unit.since.map(|since| format!("{} ago: {}", age(since), unit.reason)).unwrap_or_default()),
    ]);
    Description::new([summary, tables::members(members).at_most(MEMBERS_SHOWN_MAX)], notes)
}

fn explain(unit: &Unit, now: Timestamp) -> Vec<String> {
    let why = match (unit.status, unit.lacks_created(), unit.lacks_bound()) {
        _ if unit.group.is_none() => {
            unit.key.is_group().then(|| "waiting for its group, which does not exist".to_owned())
        }
        (SchedulingStatus::Timeout, ..) => {
            Some("timed out, and takes no members; make the group again under a new uid".to_owned())
        }
        (SchedulingStatus::Scheduled, _, lack) => {
            lack.map(|lack| format!("below its minimum by {lack}; it takes replacements one at a time"))
        }
        (_, Some(lack), _) => Some(format!("waiting for more members to be created: it lacks {lack}")),
        (_, None, lack) => lack.map(|lack| format!("enough members exist; waiting for a scheduler to bind {lack}")),
    };
    let deadline =
        unit.deadline.filter(|_| !unit.status.is_final()).map(|deadline| match deadline.since(now).as_secs() {
            _ if deadline < now => "its deadline has passed, so convergence will time it out".to_owned(),
            seconds => format!("times out in {}", humantime::format_duration(Duration::from_secs(seconds))),
        });
    why.into_iter().chain(deadline).collect()
}
