//! Records as tables.

mod game_servers;
mod lrps;
mod objects;
mod traffic;
mod units;

use std::collections::HashMap;

pub(super) use game_servers::*;
pub(super) use lrps::*;
pub(super) use objects::*;
pub(super) use traffic::*;
use trimtab::*;
pub(super) use units::*;

use super::output::or_dash;

/// A described kind's table.
pub(super) trait Tabular: Sized {
    /// `records` answered `query`. The table may ask `client` for more about them.
    async fn table(records: &[Self], client: &Client, query: &Query) -> Result<String>;
}

/// Names the function for each kind whose table needs only its records.
macro_rules! tabular {
    ($($type:ty: $table:path),+) => {$(
        impl Tabular for $type {
            async fn table(records: &[Self], _: &Client, _: &Query) -> Result<String> {
                Ok($table(records))
            }
        }
    )+};
}

tabular!(Domain: domains, GameServer: servers, Group: groups, Member: members);
tabular!(PortRange: ranges, Rollout: rollouts, Route: routes);

/// It shows how many instances of each process run and are not stopping.
impl Tabular for DesiredLrp {
    async fn table(records: &[Self], client: &Client, query: &Query) -> Result<String> {
        let running = client.get_all_actual_lrps(&query.clone().state(ActualState::Running)).await?;
        let mut counts: HashMap<String, usize> = HashMap::new();
        for lrp in running.items.into_iter().filter(|lrp| !lrp.stopping) {
            *counts.entry(lrp.process_guid).or_default() += 1;
        }
        Ok(desired(records, |lrp| counts.get(&lrp.process_guid).copied().unwrap_or(0)))
    }
}

fn dash_if_empty(text: impl AsRef<str>) -> String {
    or_dash(Some(text.as_ref()).filter(|text| !text.is_empty()))
}
