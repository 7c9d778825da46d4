//! The table of each kind that `get` lists.

use trimtab::describe::layout::{Table, dash_if_empty, joined, or_dash, titled};
pub(super) use trimtab::describe::tables::*;
use trimtab::*;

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
                Ok($table(records).to_string())
            }
        }
    )+};
}

tabular!(Domain: domains, GameServer: servers, Group: groups, Member: members);
tabular!(PortRange: ranges, Rollout: rollouts, Route: routes, Secret: secrets, Task: tasks);

impl Tabular for DesiredLrp {
    async fn table(records: &[Self], client: &Client, query: &Query) -> Result<String> {
        let actual = client.get_all_actual_lrps(query).await?.items;
        let counts = describe::process::counts(client, records, &actual).await?;
        let (processes, fleets) = (desired(records, &counts), fleets(records, &counts));
        Ok(if fleets.rows.is_empty() { processes.to_string() } else { format!("{processes}\n{fleets}") })
    }
}

pub(super) fn interpreters(interpreters: &[Interpreter]) -> Table {
    let row = |one: &Interpreter| {
        let (api_version, kind) = one.target();
        [
            one.name().to_owned(),
            api_version.to_owned(),
            kind.to_owned(),
            dash_if_empty(joined(one.scripts().map(|(operation, _)| operation))),
        ]
    };
    titled(["INTERPRETER", "APIVERSION", "KIND", "OPERATIONS"], interpreters.iter().map(row))
}

pub(super) fn objects(objects: &[Object]) -> Table {
    let row = |object: &Object| {
        let failed = object.errors.first().map(|error| format!("{} failed", error.operation().unwrap_or("a script")));
        [
            object.key.to_string(),
            or_dash(object.replicas),
            or_dash(object.process_guid.as_ref()),
            object.reports.len().to_string(),
            object.health.to_string(),
            or_dash(
                object
                    .deletion_time
                    .map(|_| format!("deleting; waits for {}", joined(&object.finalizers)))
                    .or(failed)
                    .or(object.waiting.clone())
                    .or_else(|| crate::cli::agones::summary(object)),
            ),
        ]
    };
    titled(["OBJECT", "REPLICAS", "PROCESS", "REPORTS", "HEALTH", "NOTE"], objects.iter().map(row))
}
