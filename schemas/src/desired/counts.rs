//! How a process's instances stand, in numbers.

use std::collections::BTreeMap;

use serde::Serialize;

use super::DesiredLrp;
use crate::{ActualLrp, ActualState, Availability, GameServer, TallyKind};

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
        counts.at_cap = asked.saturating_sub(lrp.most_instances());
        counts
    }
}

/// A fleet's servers in the form of Agones's status, which its Fleets show and its webhooks are sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "the fields are Agones's")]
pub struct FleetStatus {
    pub replicas: u32,
    pub ready_replicas: u32,
    pub reserved_replicas: u32,
    pub allocated_replicas: u32,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    counters: BTreeMap<String, Totals>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    lists: BTreeMap<String, Totals>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Totals {
    count: i64,
    capacity: i64,
    allocated_count: i64,
    allocated_capacity: i64,
}

impl FleetStatus {
    /// Sums up a fleet's records, each with its game server if it has one.
    pub fn of<'a>(records: impl IntoIterator<Item = (&'a ActualLrp, Option<&'a GameServer>)>) -> Self {
        let mut status = Self::default();
        for (record, server) in records {
            let is_failed_trial = record.trial && record.state == ActualState::Crashed;
            if record.stopping || is_failed_trial || server.is_some_and(GameServer::is_being_deleted) {
                continue;
            }
            status.replicas += 1;
            let Some(server) = server else { continue };
            let is_allocated = server.status.availability == Availability::Allocated;
            match server.status.availability {
                Availability::Allocated => status.allocated_replicas += 1,
                Availability::Reserved => status.reserved_replicas += 1,
                Availability::Idle => status.ready_replicas += u32::from(server.is_candidate()),
            }
            for (kind, name, live) in server.status.tallies() {
                let all = if kind == TallyKind::Counter { &mut status.counters } else { &mut status.lists };
                let totals = all.entry(name.to_owned()).or_default();
                let add = |count: &mut i64, capacity: &mut i64| {
                    *count = count.saturating_add_unsigned(live.count);
                    *capacity = capacity.saturating_add_unsigned(live.capacity);
                };
                add(&mut totals.count, &mut totals.capacity);
                is_allocated.then(|| add(&mut totals.allocated_count, &mut totals.allocated_capacity));
            }
        }
        status
    }
}
