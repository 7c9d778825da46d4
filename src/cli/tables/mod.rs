//! Records as tables.

mod game_servers;
mod lrps;
mod objects;
mod tasks;
mod traffic;
mod units;

use std::collections::{BTreeSet, HashMap};

pub(super) use game_servers::*;
pub(super) use lrps::*;
pub(super) use objects::*;
pub(super) use tasks::*;
pub(super) use traffic::*;
use trimtab::*;
use trimtab_schemas::ProcessCounts;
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
tabular!(PortRange: ranges, Rollout: rollouts, Route: routes, Secret: secrets, Task: tasks);

impl Tabular for DesiredLrp {
    async fn table(records: &[Self], client: &Client, query: &Query) -> Result<String> {
        let actual = client.get_all_actual_lrps(query).await?.items;
        Ok(desired(records, &counts(client, records, &actual).await?))
    }
}

/// How the instances of each process stand. `actual` holds their records, in order of process.
pub(super) async fn counts(client: &Client, lrps: &[DesiredLrp], actual: &[ActualLrp]) -> Result<Vec<ProcessCounts>> {
    let mut servers = Vec::new();
    for namespace in BTreeSet::from_iter(actual.iter().filter_map(|record| record.server_namespace.as_ref())) {
        servers.extend(client.list_game_servers(&Query::all().namespace(namespace)).await?.items);
    }
    let servers: HashMap<_, _> = servers.iter().map(|server| ((&server.namespace, &server.name), server)).collect();
    let server_of =
        |record: &ActualLrp| servers.get(&(record.server_namespace.as_ref()?, record.instance_guid.as_ref()?)).copied();
    let by_process = actual.chunk_by(|a, b| a.process_guid == b.process_guid).map(|same| (&same[0].process_guid, same));
    let by_process: HashMap<_, _> = by_process.collect();
    let count = |lrp: &DesiredLrp| {
        let records = by_process.get(&lrp.process_guid).copied().unwrap_or_default();
        ProcessCounts::of(lrp, records.iter().map(|record| (record, server_of(record))))
    };
    Ok(lrps.iter().map(count).collect())
}

fn dash_if_empty(text: impl AsRef<str>) -> String {
    or_dash(Some(text.as_ref()).filter(|text| !text.is_empty()))
}
