//! One change of an object: run its scripts on a snapshot, then write if nothing that they saw has changed.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};
use trimtab_engine::backend::Expect;
use trimtab_engine::{Core, Permit, Snapshot, Tx};
use trimtab_schemas::stored::Key;
use trimtab_schemas::{
    Applied, Error, ErrorCode, Interpreter, Object, ObjectKey, Observation, Precondition, Result, with_status_of,
};

use super::rules::{self, called};
use super::scripts::Scripts;
use super::{LuaPool, ObjectFamily, interpreters};
use crate::lrp::desire::follow_up;

/// Each lost attempt means that another process's write landed, and costs the scripts again.
const ATTEMPTS_MAX: usize = 64;

/// What a store's edits share.
pub(super) struct Scripting {
    pub(super) pool: LuaPool,
    /// This process's edits of one object take turns, so that only other processes can make them run scripts twice.
    turns: DashMap<Key, Arc<Mutex<()>>>,
    /// Convergence leaves most of the pool to callers.
    pub(super) background: Semaphore,
}

struct Turn<'a> {
    scripting: &'a Scripting,
    key: &'a Key,
    held: Option<OwnedMutexGuard<()>>,
}

impl Scripting {
    pub(super) fn new(pool: LuaPool) -> Self {
        Self { turns: DashMap::new(), background: Semaphore::new(pool.size().div_ceil(3)), pool }
    }

    async fn turn<'a>(&'a self, key: &'a Key) -> Turn<'a> {
        let mut turn = Turn { scripting: self, key, held: None };
        let lock = self.turns.entry(key.clone()).or_default().clone();
        turn.held = Some(lock.lock_owned().await);
        turn
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.held = None;
        self.scripting.turns.remove_if(self.key, |_, lock| Arc::strong_count(lock) == 1);
    }
}

pub(super) enum Edit {
    Put(Box<Object>, Precondition),
    Scale(i64),
    Report(Observation),
    /// Of this reporter's report.
    Withdraw(String),
    /// Only runs scripts that have changed.
    Refresh,
}

/// `stored` with the document of `other`.
fn with_document(stored: &Object, other: Object) -> Object {
    let mut new = stored.clone();
    (new.document, new.process_guid) = (other.document, other.process_guid);
    new
}

async fn edited(scripts: &Scripts<'_>, stored: &Object, edit: &Edit) -> Result<Object> {
    let mut new = stored.clone();
    match edit {
        Edit::Put(given, Precondition::None) => {
            rules::must_not_be_deleted(stored)?;
            let desired = Object::new(with_status_of(&stored.document, given.document.clone()))?;
            new = with_document(stored, scripts.retain(&desired, stored).await?.unwrap_or(desired));
        }
        Edit::Put(given, _) => new = with_document(stored, (**given).clone()),
        Edit::Scale(replicas) => new = with_document(stored, scripts.revise(stored, *replicas).await?),
        Edit::Report(observation) => new.set_report(scripts.item(&stored.key, observation).await?)?,
        Edit::Withdraw(reporter) => new.reports.retain(|item| item.cluster_name != *reporter),
        Edit::Refresh => {}
    }
    Ok(new)
}

/// The stored record, and what is to replace it.
async fn prepare(
    snapshot: &Snapshot,
    scripts: &Scripts<'_>,
    key: &ObjectKey,
    edit: &Edit,
) -> Result<(Option<Arc<Object>>, Object)> {
    let stored = snapshot.read::<Object>(&key.stored());
    let stored = match edit {
        Edit::Put(given, precondition) => match precondition.admit(stored, called(key))? {
            Some(stored) => stored,
            None => {
                let mut new = (**given).clone();
                return scripts.answer(&mut new, false).await.map(|()| (None, new));
            }
        },
        _ => stored?.ok_or_else(|| Error::not_found(called(key)))?,
    };
    // An interpreter that has become unreadable must not pass for one that was deleted.
    for name in stored.interpreted_by.keys() {
        snapshot.get::<Interpreter>(&interpreters::key(name))?;
    }
    let mut new = edited(scripts, &stored, edit).await?;
    // Scripts may read the time, so running them again on the same input would be a change for nothing.
    if new != *stored || !scripts.have_answered(&new) {
        scripts.answer(&mut new, !stored.reports.is_empty()).await?;
    }
    Ok((Some(stored), new))
}

pub(super) async fn run(core: &Core, permit: &Permit, key: &ObjectKey, edit: Edit) -> Result<Applied<Arc<Object>>> {
    let (stored_key, scripting) = (key.stored(), &core.controller::<ObjectFamily>().scripting);
    let turn = match core.is_dry_run() {
        true => None,
        false => Some(core.within_deadline(async { Ok(scripting.turn(&stored_key).await) }).await?),
    };
    // The leader's next pass over processes settles what its own refreshes change.
    let is_leaders_own = matches!(edit, Edit::Refresh) && core.term().is_some();
    for _ in 0..ATTEMPTS_MAX {
        let snapshot = core.current().await?;
        let scripts =
            Scripts { pool: &scripting.pool, set: interpreters::of_kind(&snapshot, key.api_version(), key.kind()) };
        #[cfg(not(feature = "lua"))]
        if scripts.set.iter().next().is_some() {
            return Err(super::no_lua::unsupported());
        }
        let (old, new) = core.within_deadline(prepare(&snapshot, &scripts, key, &edit)).await?;
        let inputs = interpreters::witnesses(&scripts.set).chain([stored_key.clone()]);
        let seen: Vec<(Expect, Key)> = inputs.map(|key| (Expect::Revision(snapshot.revision_of(&key)), key)).collect();
        let rule = move |tx: &mut Tx<'_>| {
            let stands = seen.iter().all(|(expect, key)| tx.check(key, *expect));
            Ok(stands.then(|| (rules::save(tx, old.as_ref(), new.clone()), tx.has_writes())))
        };
        let mut done = core.submit::<ObjectFamily, _>(permit.clone(), rule).await?;
        if let Some((applied, wrote)) = done.reply.take() {
            drop(turn);
            if let Some(guid) = applied.record.process_guid.as_deref().filter(|_| wrote && !is_leaders_own) {
                follow_up(core, permit, &guid.into(), &done, false).await;
            }
            return Ok(applied);
        }
    }
    Err(Error::new(
        ErrorCode::Contention,
        format!("other writers kept changing {} or its interpreters; try again", called(key)),
    ))
}
