//! The family's rules. Every call that changes a server also reconciles it, in the same write.

pub(super) mod allocation;
pub(super) mod calls;
mod choice;
pub(crate) mod fleet;
mod lifecycle;
mod placement;
pub(super) mod refusal;
pub(crate) mod sdk;

use std::sync::Arc;

use trimtab_engine::Tx;
use trimtab_engine::controller::Next;
use trimtab_schemas::stored::{Collection, Id, Key};
use trimtab_schemas::{Error, ErrorCode, GameServer, Result, Tag};

use crate::game_server::Writes;
use crate::reads::Caller as _;

pub(super) fn key_of(server: &GameServer) -> Key {
    Collection::Server.named(&server.namespace, &server.name)
}

fn ping_key(server: &GameServer) -> Key {
    Collection::Ping.named(&server.namespace, &server.name)
}

/// `what` is the kind of record that `key` would hold.
pub(super) fn missing(what: &str, key: &Key) -> Error {
    let [namespace, name, _] = key.ids().map(|id| id.map_or("", |id| id));
    Error::not_found(format_args!("the {what} {namespace}/{name}"))
}

fn refuse(server: &GameServer, why: &str) -> Error {
    Error::new(ErrorCode::Refused, format!("the game server {server} {why}"))
}

fn stored(tx: &mut Tx<'_>, key: &Key) -> Result<Arc<GameServer>> {
    tx.get(key)?.ok_or_else(|| missing("game server", key))
}

/// Guards a cell that was chosen for being present and having the taints that it has.
fn rely_on_cell(tx: &mut Tx<'_>, cell: &Id) {
    tx.rely_on(&Key::Cell(cell.clone()));
    tx.exists(&Key::Presence(cell.clone()));
}

/// Writes a server if it changed, or removes a deleted one that has no finalizer left. Times and tags are kept here.
fn save(tx: &mut Tx<'_>, key: &Key, before: Option<&GameServer>, mut server: GameServer) -> GameServer {
    if server.deletion_time.is_some() && server.finalizers.is_empty() {
        tx.delete(key.clone());
        tx.delete(ping_key(&server));
    } else if before != Some(&server) {
        server.tag = before.and_then(|old| old.tag).map(Tag::next).or(server.uid.map(Tag::first));
        server.creation_time.get_or_insert(tx.now());
        if before.is_none_or(|old| old.status.state != server.status.state) {
            server.status.since = tx.now();
        }
        tx.put(key.clone(), server.clone());
    }
    server
}

/// Changes a stored server, and reconciles it. Returns it as stored, or as it last was.
fn edit(
    tx: &mut Tx<'_>,
    key: &Key,
    change: impl FnOnce(&mut Tx<'_>, &mut GameServer) -> Result<()>,
) -> Result<GameServer> {
    edit_on(tx, key, None, change)
}

/// The same, where a server that has no cell counts as being on `cell`.
fn edit_on(
    tx: &mut Tx<'_>,
    key: &Key,
    cell: Option<&str>,
    change: impl FnOnce(&mut Tx<'_>, &mut GameServer) -> Result<()>,
) -> Result<GameServer> {
    let before = stored(tx, key)?;
    tx.may_act_on(before.status.cell_id.as_deref().or(cell))?;
    let mut server = (*before).clone();
    change(tx, &mut server)?;
    lifecycle::settle(tx, &mut server);
    Ok(save(tx, key, Some(&before), server))
}

/// Only this judges health: a call from a server is no time to fail it for silence.
pub(super) fn reconcile(tx: &mut Tx<'_>, key: &Key) -> Result<Next> {
    let Some(before) = tx.get::<GameServer>(key)? else { return Ok(Next::Never) };
    let mut server = (*before).clone();
    fleet::end_if_unlisted(tx, &mut server);
    let next = lifecycle::settle(tx, &mut server);
    let next = lifecycle::judge_health(tx, &mut server, next);
    save(tx, key, Some(&before), server);
    Ok(next)
}
