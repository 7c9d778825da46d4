//! Everything that a key can hold.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use super::{Key, MemberRecord, Slot, UnitRecord};
use crate::backup::BackupId;
use crate::{
    Allocation, CellRegistration, DesiredLrp, Domain, Epoch, GameServer, InstanceEnd, Interpreter, Object, PortHolding,
    PortRange, Rollout, Route, ServerPort, StopRequest, Taint, Timestamp,
};

/// A type that is stored under its own keys.
pub trait Kind: Sized {
    /// Wraps the value.
    fn into_record(self) -> Record;
    /// Unwraps a record of this type.
    fn from_record(record: &Record) -> Option<&Arc<Self>>;
}

macro_rules! records {
    ($($variant:ident($type:ty),)+) => {
        /// The decoded value of a key.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Record {
            $(#[doc = concat!("A [`", stringify!($type), "`].")] $variant(Arc<$type>),)+
            /// A value that cannot be read, and why.
            Unreadable(Arc<String>),
        }

        impl Serialize for Record {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(Self::$variant(value) => value.serialize(serializer),)+
                    Self::Unreadable(_) => serializer.serialize_none(),
                }
            }
        }

        $(impl Kind for $type {
            fn into_record(self) -> Record {
                Record::$variant(Arc::new(self))
            }

            fn from_record(record: &Record) -> Option<&Arc<Self>> {
                if let Record::$variant(value) = record { Some(value) } else { None }
            }
        })+
    };
}

records! {
    Identity(Identity),
    Lane(LaneMark),
    Leader(Candidate),
    Domain(Domain),
    Cell(CellRecord),
    Presence(CellRegistration),
    Desired(DesiredLrp),
    Tombstone(Tombstone),
    Slot(Slot),
    Stop(StopRequest),
    Latch(Latch),
    Range(PortRange),
    Holding(PortHolding),
    Server(GameServer),
    SharedPorts(SharedPorts),
    Ping(Ping),
    Allocation(Allocation),
    Member(MemberRecord),
    Unit(UnitRecord),
    Interpreter(Interpreter),
    Object(Object),
    Route(Route),
    Rollout(Rollout),
    Import(ImportMark),
    End(InstanceEnd),
}

impl Record {
    /// The keys whose changes may give this record work to do.
    pub fn references(&self) -> Vec<Key> {
        match self {
            Self::Object(object) => object.references(),
            Self::Route(route) => route.owner_key().into_iter().collect(),
            Self::Rollout(rollout) => rollout.references(),
            _ => Vec::new(),
        }
    }

    /// The cells that the record concerns, for the index by cell.
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        let held = Slot::from_record(self).into_iter().flat_map(|slot| &slot.records).map(|record| &record.cell_id);
        let only = match self {
            Self::Stop(request) => request.cell_id.as_deref(),
            Self::Server(server) => server.status.cell_id.as_deref(),
            Self::Holding(holding) => Some(holding.cell_id.as_str()),
            _ => None,
        };
        held.filter_map(Option::as_deref).chain(only)
    }
}

/// Tells this store's history from any other's. It changes when history is found to have been rewound.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// Part of every cursor.
    pub epoch: Epoch,
}

/// The last batch that a lane committed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaneMark {
    /// Counts the lane's batches.
    pub batch: u64,
    /// When it was sent, so that the marks of dead processes can be swept.
    pub at: Timestamp,
}

/// How far an import has got. It moves with each of its writes, and stays once it is done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImportMark {
    /// What is being imported.
    pub backup: BackupId,
    /// How many of its records are in.
    pub imported: u64,
}

impl ImportMark {
    /// Whether the store is only partly there.
    pub fn is_unfinished(&self) -> bool {
        self.imported < self.backup.records
    }
}

/// A process that offers to lead convergence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    /// The process's name, for people.
    pub name: String,
    /// Whether it compacts history while it leads.
    pub compacts: bool,
}

/// The durable part of a cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CellRecord {
    /// What the cell last said about itself.
    pub registration: CellRegistration,
    /// Operators' marks, by key.
    #[serde(default)]
    pub taints: Vec<Taint>,
}

/// The indices that an explicit call made unwanted. Convergence retires them, fresh domain or not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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
pub struct Latch {}

/// The host port numbers that several game servers have, each on its own cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedPorts {
    /// The first server's entries that need host ports, as assigned.
    pub ports: Vec<ServerPort>,
    /// How many servers have them.
    pub holders: u64,
}

/// A game server's last sign of health. It has its own key so that pings cause no events and delay no allocation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ping {
    /// When it came.
    pub at: Timestamp,
}
