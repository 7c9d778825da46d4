//! Records as tables.

mod game_servers;
mod lrps;
mod tasks;
mod traffic;
mod units;

pub use game_servers::*;
pub use lrps::*;
pub use tasks::*;
pub use traffic::*;
pub use units::*;
