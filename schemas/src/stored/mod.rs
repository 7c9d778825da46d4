//! The stored form: keys, the records behind them, and their encoding.

mod codec;
#[cfg(test)]
mod generated;
mod held_ports;
mod key;
pub(crate) mod macros;
mod packed;
mod records;
mod slot;
mod soundness;
mod units;
mod unknown_fields;

pub(crate) use codec::read;
pub use codec::{Decoded, decode, encode, foreign_format};
#[cfg(test)]
pub(crate) use generated::check_encoding;
pub(crate) use key::{Backups, FirstId, Part, Parts, Row, Texts};
pub use key::{Id, TwoIds};
pub use packed::{Packed, document_weight};
pub use records::{
    Candidate, CellRecord, CompactionRefusal, Contender, GuardValue, Identity, ImportCheckpoint, LostRoutes, Ping,
    Sequence, SharedPorts, Stored, Tombstone, Unrouted,
};
pub use slot::Slot;
pub(crate) use soundness::Sound;
pub use units::{MemberRecord, Staged, Staging, UnitRecord};

pub use crate::kinds::{Collection, Key, Record};
pub use crate::secret::{EncryptedSecret, EncryptedValue};
