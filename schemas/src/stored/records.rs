//! The records that only the store sees, and what all records have in common.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Collection, Key, Record, Slot};
use crate::backup::BackupId;
use crate::{CellRegistration, Epoch, Owner, ServerPort, Taint, Timestamp};

/// A type that is stored under its own keys.
pub trait Stored: Sized {
    /// Where it is stored.
    const COLLECTION: Collection;

    /// Wraps the value.
    fn into_record(self) -> Record;
    /// Unwraps a record of this type.
    fn from_record(record: &Record) -> Option<&Arc<Self>>;
}

impl Record {
    /// The keys whose changes may give this record work to do.
    pub fn references(&self) -> Vec<Key> {
        let mut keys = match self {
            Self::Object(object) => object.references(),
            Self::Route(route) => route.references(),
            Self::Rollout(rollout) => rollout.references(),
            Self::Desired(lrp) => {
                let names = lrp.secret_versions.keys().filter_map(|value| Some(value.split_once('/')?.0));
                names.map(|name| Key::Secret(name.into())).collect()
            }
            Self::Task(task) => task.run_of.iter().map(|guid| Key::Task(guid.as_str().into())).collect(),
            _ => Vec::new(),
        };
        keys.extend(self.owned_by().map(|owner| owner.key.stored()));
        keys
    }

    /// The object that this record is deleted with.
    pub fn owned_by(&self) -> Option<&Owner> {
        match self {
            Self::Desired(lrp) => lrp.owned_by.as_deref(),
            Self::Holding(holding) => holding.owned_by.as_deref(),
            Self::Object(object) => object.owned_by.as_deref(),
            _ => None,
        }
    }

    /// The cells that the record concerns, for the index by cell.
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        let held = Slot::from_record(self).into_iter().flat_map(|slot| &slot.records).map(|record| &record.cell_id);
        let only = match self {
            Self::Stop(request) => request.cell_id.as_deref(),
            Self::Server(server) => server.status.cell_id.as_deref(),
            Self::Holding(holding) => Some(holding.cell_id.as_str()),
            Self::Task(task) => task.attempt().map(|attempt| attempt.cell_id.as_str()),
            Self::LogRequest(request) => Some(request.cell_id.as_str()),
            _ => None,
        };
        held.filter_map(Option::as_deref).chain(only)
    }
}

/// Tells this store's history from any other's. It changes when history is found to have been rewound.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Identity {
    /// Part of every cursor.
    pub epoch: Epoch,
}

/// The last batch that a commit worker sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Sequence {
    /// Counts the worker's batches.
    pub batch: u64,
    /// When it was sent, so that the keys of dead processes can be collected.
    pub at: Timestamp,
}

/// How far an import has got. It moves with each of its writes, and stays once it is done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ImportCheckpoint {
    /// What is being imported.
    pub backup: BackupId,
    /// How many of its records are in.
    pub imported: u64,
}

impl ImportCheckpoint {
    /// Whether the store is only partly there.
    pub fn is_unfinished(&self) -> bool {
        self.imported < self.backup.records
    }
}

/// A process that offers to lead convergence, and perhaps other duties.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Candidate {
    /// The process's name, for people.
    pub name: String,
    /// Whether it compacts history while it leads.
    pub compacts: bool,
    /// The duties that it can do. The first release did not say, and does all that it can while it is the oldest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duties: Option<Vec<String>>,
}

/// A process that stands in one of a user's elections.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Contender {
    /// The process's name, for people.
    pub name: String,
    /// The kind that its controller reconciles, as `Kind.version.group`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
}

/// The durable part of a cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CellRecord {
    /// What the cell last said about itself.
    pub registration: CellRegistration,
    /// Operators' marks, by key.
    #[serde(default)]
    pub taints: Vec<Taint>,
}

/// The indices that an explicit call made unwanted. Convergence retires them, fresh domain or not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tombstone {
    /// The lowest such index.
    pub first: u32,
    /// The highest.
    pub last: u32,
}

impl Tombstone {
    /// Whether `index` is one of them.
    pub fn covers(self, index: u32) -> bool {
        (self.first..=self.last).contains(&index)
    }
}

/// Holds nothing. Only the revision of its key matters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GuardValue {}

/// The host port numbers that several game servers have, each on its own cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SharedPorts {
    /// The first server's entries that need host ports, as assigned.
    pub ports: Vec<ServerPort>,
    /// How many servers have them.
    pub holders: u64,
}

/// A game server's last sign of health. It has its own key so that pings cause no events and delay no allocation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Ping {
    /// When it came.
    pub at: Timestamp,
}

/// Says that a route has stopped naming a process, which routers may not have heard yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Unrouted {
    /// When.
    pub at: Timestamp,
}

/// Stored for as long as the backend refuses to let the leader compact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CompactionRefusal {
    /// The backend's answer.
    pub cause: String,
}

/// The routes that a daemon knew before its backend was emptied. Routers get no document while any is missing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LostRoutes {
    /// Each as `namespace/name`. It is empty once they are back, or an operator has given them up.
    pub routes: Vec<String>,
}
