//! The records of one index, stored under one key so that each transition is one write.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::check::{Checks, Validate};
use crate::{ActualLrp, ActualState, Presence};

/// One to three records, in order of presence.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Slot {
    /// At most one of each presence. At most one serves, besides one that an update has superseded.
    pub records: Vec<Arc<ActualLrp>>,
}

impl Slot {
    /// The record of that presence.
    pub fn get(&self, presence: Presence) -> Option<&Arc<ActualLrp>> {
        self.records.iter().find(|record| record.presence == presence)
    }

    /// The version in this slot of the same record.
    pub fn version_of(&self, record: &ActualLrp) -> Option<&Arc<ActualLrp>> {
        self.records.iter().find(|ours| ours.tag.epoch == record.tag.epoch)
    }

    /// The record that best says how the index is doing: the running one, else the first by presence.
    pub fn representative(&self) -> Option<&Arc<ActualLrp>> {
        self.records.iter().find(|record| record.state == ActualState::Running).or(self.records.first())
    }
}

impl Validate for Slot {
    fn check(&self, checks: &mut Checks) {
        checks.require(!self.records.is_empty(), "records", "must not be empty").each("records", &self.records);
        let in_order = self.records.is_sorted_by(|a, b| a.presence < b.presence);
        checks.require(in_order, "records", "must be one of each presence, in order");
        for (position, a) in self.records.iter().enumerate().filter(|_| in_order) {
            for b in &self.records[position + 1..] {
                let both_run = [a, b].iter().all(|record| record.is_serving() && !record.is_superseded());
                let one_instance = a.instance_guid.is_some() && a.instance_guid == b.instance_guid;
                checks
                    .require(!both_run, "records", "must not hold two running records")
                    .require(!one_instance, "records", "must not hold one instance twice")
                    .require(a.tag.epoch != b.tag.epoch, "records", "must not hold one epoch twice");
            }
        }
    }
}

impl<T: Validate> Validate for Arc<T> {
    fn check(&self, checks: &mut Checks) {
        T::check(self, checks);
    }
}
