//! `trimtab describe`: a record, what belongs to it, and what it waits for.

mod cell;
mod game_server;
mod object;
mod process;
pub(super) mod rollout;
mod task;
mod unit;

pub(super) use game_server::why_out_of_service;
pub(super) use process::explain;
use trimtab_schemas::ResourceKind;

use super::Context;
use super::failure::{Exit, Failure, Outcome};
use super::kind::Kind;
use super::output::printable;

/// More would bury the table above them; `-o json` has them all.
const NOTES_SHOWN_MAX: usize = 20;

pub(super) async fn run(context: &Context, (kind, name): (Kind, &str)) -> Outcome {
    match kind {
        Kind::Described(ResourceKind::DesiredLrp) | Kind::ActualLrps => process::run(context, name).await,
        Kind::Described(ResourceKind::GameServer) => game_server::run(context, name).await,
        Kind::Described(ResourceKind::Group) | Kind::Units => unit::run(context, name).await,
        Kind::Objects => object::run(context, name).await,
        Kind::Described(ResourceKind::Rollout) => rollout::run(context, name).await,
        Kind::Described(ResourceKind::Task) => task::run(context, name).await,
        Kind::Cells => cell::run(context, name).await,
        _ => Err(Failure::new(
            Exit::BadInput,
            "describe takes a desired-lrp, a task, a cell, a game-server, a group, a unit, an object or a rollout",
        )),
    }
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
