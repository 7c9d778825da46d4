//! The families of records that Trimtab builds on its engine, each with its actor, rules, indexes and handle.
//!
//! A family uses only those before it: `ports`, `room`, `game_server`, `lrp`, `task`, `secret`, `logs`,
//! `unit`, `placement`, `object`, `traffic`. The other modules hold what they share, or put them together.
//!
//! This crate is internal and has no stable interface: depend on `trimtab`.

mod assembly;
mod backup;
mod converge;
mod dry_run;
mod game_server;
mod listing;
mod logs;
mod lrp;
mod marks;
mod metrics;
mod object;
mod overview;
mod owners;
mod placement;
mod ports;
mod reads;
mod room;
mod secret;
mod served;
mod status;
mod task;
mod traffic;
mod typed;
mod unit;

pub use assembly::{Families, Settings};
pub use game_server::GameServers;
pub use logs::{LogStream, Logs};
pub use lrp::webhooks::WebhookClient;
pub use lrp::{Cells, Domains, Lrps};
pub use object::{Objects, OwnerCollector, owners_of};
pub use ports::{Allocator, MinMaxAllocator, Ports};
pub use secret::{SecretKeys, Secrets};
pub use served::{Listable, Served};
pub use task::Tasks;
pub use traffic::{Router, Traffic};
pub use typed::{Kind, KindIndex, Metadata, Resource, Transaction, View, key_of, timed};
pub use unit::{UnitConfig, UnitSnapshot, Units};
