//! `trimtab describe`: a record, what belongs to it, and what it waits for.

mod game_server;
mod object;
mod process;
pub(super) mod rollout;
mod unit;

pub(super) use game_server::why_out_of_service;
pub(super) use process::explain;
use serde::Serialize;
use trimtab::{ActualLrp, Cell, GameServer, Query};
use trimtab_schemas::ResourceKind;

use super::failure::{Exit, Failure, Outcome};
use super::kind::Kind;
use super::output::{facts, printable};
use super::{Context, tables};

/// More would bury the table above them; `-o json` has them all.
const NOTES_SHOWN_MAX: usize = 20;

#[derive(Serialize)]
struct Machine {
    cell: Cell,
    actual: Vec<ActualLrp>,
    game_servers: Vec<GameServer>,
}

pub(super) async fn run(context: &Context, (kind, name): (Kind, &str)) -> Outcome {
    match kind {
        Kind::Described(ResourceKind::DesiredLrp) | Kind::ActualLrps => process::run(context, name).await,
        Kind::Described(ResourceKind::GameServer) => game_server::run(context, name).await,
        Kind::Described(ResourceKind::Group) | Kind::Units => unit::run(context, name).await,
        Kind::Objects => object::run(context, name).await,
        Kind::Described(ResourceKind::Rollout) => rollout::run(context, name).await,
        Kind::Cells => cell(context, name).await,
        _ => Err(Failure::new(
            Exit::BadInput,
            "describe takes a desired-lrp, a cell, a game-server, a group, a unit, an object or a rollout",
        )),
    }
}

async fn cell(context: &Context, id: &str) -> Outcome {
    let (client, query) = (&context.client, Query::all().cell_id(id));
    let machine = Machine {
        cell: client.get_cell(id).await?,
        actual: client.get_all_actual_lrps(&query).await?.items,
        game_servers: client.list_game_servers(&query).await?.items,
    };
    context.format.show(&machine, |Machine { cell, actual, game_servers }| {
        let taints = facts(cell.taints.iter().map(|taint| (taint.key.as_str(), taint.value.clone())));
        let withdrawn = cell.registration.withdrawn.clone().filter(|_| cell.present).unwrap_or_default();
        let taints = taints + &facts([("Withdrawn", withdrawn)]);
        let servers = if game_servers.is_empty() { String::new() } else { tables::servers(game_servers) };
        let parts = [tables::cells(std::slice::from_ref(cell)), taints, tables::actual(actual, &[]), servers];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
    })
}

fn with_notes(mut text: String, notes: &[String]) -> String {
    if !notes.is_empty() {
        text += "\nNotes:\n";
        text.extend(notes.iter().take(NOTES_SHOWN_MAX).map(|note| format!("  {}\n", printable(note))));
        if let more @ 1.. = notes.len().saturating_sub(NOTES_SHOWN_MAX) {
            text += &format!("  and {more} more\n");
        }
    }
    text
}
