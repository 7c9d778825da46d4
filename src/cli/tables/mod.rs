//! Records as tables.

mod game_servers;
mod lrps;
mod objects;
mod traffic;
mod units;

pub(super) use game_servers::*;
pub(super) use lrps::*;
pub(super) use objects::*;
pub(super) use traffic::*;
pub(super) use units::*;

use super::output::or_dash;

fn dash_if_empty(text: impl AsRef<str>) -> String {
    or_dash(Some(text.as_ref()).filter(|text| !text.is_empty()))
}
