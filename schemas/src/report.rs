//! What a convergence pass did, or would do.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ActualState, Unreadable};

/// The result of one convergence pass.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ConvergenceReport {
    /// The revision that the pass read.
    pub revision: u64,
    /// Nothing was written; `rules` counts what would have been.
    pub dry_run: bool,
    /// How often each rule took effect.
    pub rules: RuleCounts,
    /// Slots left for the next pass, because something that the plan relied on had changed or the write failed.
    pub skipped: u64,
    /// Unwanted slots left running, because their domain is not fresh.
    pub held_back: u64,
    /// The domains that held them back.
    pub stale_domains: Vec<String>,
    /// Records that have waited too long for a scheduler.
    pub unclaimed_too_long: Vec<SlotId>,
    /// Values that cannot be read. They, and their processes' slots, were left alone.
    pub unreadable: Vec<Unreadable>,
    /// Cells that hold records and are not present.
    pub absent_cells: Vec<String>,
    /// The actual LRPs that the pass read.
    pub totals: StateCounts,
    /// How long the pass took.
    pub duration_ms: u64,
}

/// How often each convergence rule took effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct RuleCounts {
    /// Evacuating or stopping records deleted because their cell is absent.
    pub lost: u64,
    /// Records retired for evacuating too long.
    pub evacuations_expired: u64,
    /// Suspects made ordinary because their cell is back.
    pub restored: u64,
    /// Records made suspect because their cell is absent.
    pub suspected: u64,
    /// Replacements made unclaimed again because their cell is absent too.
    pub released: u64,
    /// Unwanted records retired.
    pub retired: u64,
    /// Unclaimed records created.
    pub created: u64,
    /// Crashed records made unclaimed.
    pub restarted: u64,
    /// Stop requests written.
    pub stops_requested: u64,
    /// Placed instances made unclaimed again because they did not run in time.
    pub claims_expired: u64,
    /// Fleets whose buffer changed their count.
    pub scaled: u64,
    /// Steps of updates, and instances that went back into service because an update or a drain was called off.
    pub updated: u64,
    /// Game servers reconciled.
    pub game_servers: u64,
    /// Units that timed out, lost expired assumptions or abandoned staging, or were otherwise put right.
    pub units: u64,
    /// Objects interpreted with changed scripts, or brought into line with their dependencies and processes.
    pub objects: u64,
    /// Rollouts that moved on, or whose routes or processes were put right.
    pub rollouts: u64,
    /// Tasks that were brought up to date.
    pub tasks: u64,
}

impl AddAssign for RuleCounts {
    fn add_assign(&mut self, other: Self) {
        self.lost += other.lost;
        self.evacuations_expired += other.evacuations_expired;
        self.restored += other.restored;
        self.suspected += other.suspected;
        self.released += other.released;
        self.retired += other.retired;
        self.created += other.created;
        self.restarted += other.restarted;
        self.stops_requested += other.stops_requested;
        self.claims_expired += other.claims_expired;
        self.scaled += other.scaled;
        self.updated += other.updated;
        self.game_servers += other.game_servers;
        self.units += other.units;
        self.objects += other.objects;
        self.rollouts += other.rollouts;
        self.tasks += other.tasks;
    }
}

/// Actual LRPs by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct StateCounts {
    /// Waiting for a scheduler.
    pub unclaimed: u64,
    /// Starting.
    pub claimed: u64,
    /// Running.
    pub running: u64,
    /// Crashed.
    pub crashed: u64,
}

impl StateCounts {
    #[doc(hidden)]
    pub fn count(&mut self, state: ActualState) {
        *self.of(state) += 1;
    }

    #[doc(hidden)]
    pub fn of(&mut self, state: ActualState) -> &mut u64 {
        match state {
            ActualState::Unclaimed => &mut self.unclaimed,
            ActualState::Claimed => &mut self.claimed,
            ActualState::Running => &mut self.running,
            ActualState::Crashed => &mut self.crashed,
        }
    }
}

/// One index of one process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SlotId {
    /// The process.
    pub process_guid: String,
    /// The index.
    pub index: u32,
}

impl SlotId {
    /// Names an index of a process.
    pub fn new(process_guid: impl Into<String>, index: u32) -> Self {
        Self { process_guid: process_guid.into(), index }
    }
}
