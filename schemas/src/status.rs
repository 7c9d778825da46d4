//! The store's account of itself.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConvergenceReport, StateCounts};

/// The state of the store, as one process sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Status {
    /// This process's release of Trimtab.
    pub version: String,
    /// This process's name.
    pub name: String,
    /// The backend in use, in words.
    pub backend: String,
    /// The size of the backend's database, where it says.
    pub database_bytes: Option<u64>,
    /// The current revision.
    pub revision: u64,
    /// The name of the process that leads convergence.
    pub leader: Option<String>,
    /// Whether that is this process.
    pub is_leader: bool,
    /// The name of the process that leads each duty, or none. Each of users' elections is a duty named
    /// `controller/<name>`.
    pub duties: BTreeMap<String, Option<String>>,
    /// The controllers of this process.
    pub controllers: Vec<ControllerStatus>,
    /// How many desired LRPs there are.
    pub desired_lrps: u64,
    /// How many actual LRPs there are.
    pub actual_lrps: StateCounts,
    /// How many game servers there are.
    pub game_servers: u64,
    /// How many of them are Allocated.
    pub game_servers_allocated: u64,
    /// How many cells are present.
    pub cells_present: u64,
    /// How many streams this process serves.
    pub subscribers: u64,
    /// The last full pass that this process ran.
    pub last_pass: Option<ConvergenceReport>,
    /// What an operator should look into.
    pub warnings: Vec<String>,
}

/// One controller's account of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ControllerStatus {
    /// Its name.
    pub name: String,
    /// The duty that this process must lead for it to run.
    pub duty: String,
    /// Whether it runs now.
    pub is_leading: bool,
    /// How many keys wait for it to look at them now.
    pub queued: u64,
    /// How many keys failed when it last looked at them, and will be tried again.
    pub failing: u64,
    /// One of the failures that have not been put right.
    pub error: Option<String>,
}
