//! What the page reads. These replies belong to the page, and change with it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab_schemas::check::{Checks, NAME_BYTES_MAX};

use crate::describe::layout::Description;
use crate::describe::{cell, game_server, namespaced, process, rollout, tables, task, unit, versions};
use crate::server::bodies::{DetailQuery, OverviewQuery};
use crate::server::call::Call;
use crate::server::handlers::{Reply, ok};
use crate::{Connection, Error, GameServer, Query, Result, Store, UnitKey};

/// Of each table. The command line shows them all.
const ROWS_MAX: usize = 500;

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub(in crate::server) enum Subject {
    #[default]
    Process,
    Fleet,
    GameServer,
    Task,
    Cell,
    Gang,
    Rollout,
}

#[derive(Serialize)]
struct Detail {
    /// It is at least as new as this.
    revision: u64,
    #[serde(flatten)]
    description: Description,
}

pub(in crate::server) async fn overview(call: Call) -> Reply {
    let OverviewQuery { search } = call.query()?;
    Checks::default().bytes("search", search.len(), NAME_BYTES_MAX).finish()?;
    ok(call.store().families().overview(&search).await?)
}

pub(in crate::server) async fn detail(call: Call) -> Reply {
    let (store, DetailQuery { kind, name }) = (call.store().clone(), call.query()?);
    let read = async move {
        let revision = store.revision().await?;
        let mut description = describe(&store, kind, &name).await?;
        description.tables = description.tables.into_iter().map(|table| table.at_most(ROWS_MAX)).collect();
        Ok(Detail { revision, description })
    };
    ok(call.state.lister.call(read).await.unwrap_or_else(|| Err(Error::unavailable("the server is shutting down")))?)
}

/// The servers of a namespace that have this `fleet` label. An empty one stands for none.
async fn servers(store: &Store, namespace: &str, fleet: &str) -> Result<Vec<GameServer>> {
    let selector = if fleet.is_empty() { "!fleet".to_owned() } else { format!("fleet={fleet}") };
    Ok(store.list_game_servers(&Query::all().namespace(namespace).labels(selector.parse()?)).await?.items)
}

/// What `trimtab describe` shows, and for a process also its servers and its `history`.
async fn describe(store: &Store, kind: Subject, name: &str) -> Result<Description> {
    let (namespace, short) = namespaced(name);
    Ok(match kind {
        Subject::Process => {
            let process = process::read(store, name).await?;
            let mut description = process::description(&process);
            if let Some(template) = process.desired.as_ref().and_then(|lrp| lrp.game_server.as_ref()) {
                description
                    .tables
                    .push(tables::servers(&servers(store, &template.namespace, name).await?).under("Servers"));
            }
            if process.desired.is_some() {
                let history = versions::history(&store.list_lrp_versions(name).await?.items, &process.actual);
                description.tables.push(history.under("Versions"));
            }
            description
        }
        Subject::Fleet => Description::new([tables::servers(&servers(store, namespace, short).await?)], &[]),
        Subject::GameServer => game_server::description(&game_server::read(store, namespace, short).await?),
        Subject::Task => task::description(&task::read(store, name).await?),
        Subject::Cell => cell::description(&cell::read(store, name).await?),
        Subject::Gang => unit::description(&unit::read(store, &UnitKey::group(namespace, short)).await?),
        Subject::Rollout => {
            let record = store.get_rollout(namespace, short).await?;
            rollout::description(&record, &rollout::routes(store, &record).await)
        }
    })
}
