//! The stored form: keys, the records behind them, and their encoding.

mod codec;
mod held_ports;
mod key;
mod records;
mod slot;
mod units;
mod unknown_fields;

pub use codec::{Decoded, decode, encode, foreign_format};
pub use key::{Collection, Id, Key};
pub use records::{
    Candidate, CellRecord, Identity, ImportMark, Kind, LaneMark, Latch, Ping, Record, SharedPorts, Tombstone,
};
pub use slot::Slot;
pub use units::{MemberRecord, Staged, Staging, UnitRecord};
