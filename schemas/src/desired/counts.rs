//! How a process's instances stand, in numbers.

use serde::Serialize;

use super::DesiredLrp;
use crate::{ActualLrp, ActualState, Availability, GameServer};

/// Instances that are stopping are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ProcessCounts {
    /// Those that run.
    pub running: u32,
    /// Those that were started from another version than the current one.
    pub outdated: u32,
    /// In a fleet, the idle servers that can be allocated.
    pub ready: u32,
    /// In a fleet, the servers that are Allocated.
    pub allocated: u32,
    /// In a fleet, the servers that are Reserved.
    pub reserved: u32,
    /// How many more servers its buffer asks for than `max_instances` allows.
    pub at_cap: u32,
}

impl ProcessCounts {
    /// Counts a process's records, each with its game server if it has one.
    pub fn of<'a>(
        lrp: &DesiredLrp,
        records: impl IntoIterator<Item = (&'a ActualLrp, Option<&'a GameServer>)>,
    ) -> Self {
        let mut counts = Self::default();
        for (record, server) in records.into_iter().filter(|(record, _)| !record.stopping) {
            counts.running += u32::from(record.state == ActualState::Running);
            counts.outdated += u32::from(lrp.outdates(record));
            match server
                .filter(|server| !server.is_being_deleted())
                .map(|it| (it.status.availability, it.is_candidate()))
            {
                Some((Availability::Allocated, _)) => counts.allocated += 1,
                Some((Availability::Reserved, _)) => counts.reserved += 1,
                Some((_, is_candidate)) => counts.ready += u32::from(is_candidate),
                None => {}
            }
        }
        let asked = lrp.buffer.map_or(0, |buffer| buffer.saturating_add(counts.allocated + counts.reserved));
        counts.at_cap = asked.saturating_sub(lrp.max_instances.unwrap_or(DesiredLrp::INSTANCES_MAX));
        counts
    }
}
