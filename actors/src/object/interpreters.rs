//! Stores interpreters, and finds those of a kind.

use std::collections::BTreeMap;
use std::sync::Arc;

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{GuardValue, Key};
use trimtab_schemas::{Applied, Effect, Error, Interpreter, InterpreterSet, Precondition, Result, Tag};

use crate::object::Writes;

/// Every write of an object guards each of them.
const OF_A_KIND_MAX: usize = 16;

/// Moves whenever an interpreter is written, so that it guards the absence of others.
fn guard_key() -> Key {
    Key::Guard("interpreters".into(), "all".into())
}

pub(super) fn key(name: &str) -> Key {
    Key::Interpreter(name.into())
}

pub(super) fn called(name: &str) -> String {
    format!("the interpreter {name}")
}

pub(super) fn of_kind(snapshot: &Snapshot, api_version: &str, kind: &str) -> InterpreterSet {
    snapshot.all::<Interpreter>().filter(|one| one.target() == (api_version, kind)).cloned().collect()
}

pub(super) fn versions(set: &InterpreterSet) -> BTreeMap<String, Tag> {
    set.iter().map(|one| (one.name().to_owned(), one.tag.unwrap_or_default())).collect()
}

/// The keys that stay as they are for as long as `set` is all of its kind's interpreters.
pub(super) fn witnesses(set: &InterpreterSet) -> impl Iterator<Item = Key> {
    set.iter().map(|one| key(one.name())).chain([guard_key()])
}

/// Its scripts must be known to compile.
pub(super) fn put(tx: &mut Tx<'_>, new: &Arc<Interpreter>, precondition: Precondition) -> Result<Applied<Interpreter>> {
    let old = precondition.admit(tx.get::<Interpreter>(&key(new.name())), called(new.name()))?;
    let (api_version, kind) = new.target();
    let mut set = of_kind(tx.unguarded(), api_version, kind);
    tx.rely_on(&guard_key());
    set.insert(new.clone())?;
    if set.iter().count() > OF_A_KIND_MAX {
        return Err(Error::invalid(
            "spec.target",
            format!("has {OF_A_KIND_MAX} interpreters already, which is the limit"),
        ));
    }
    let applied = tx.put_version(key(new.name()), old.as_deref(), (**new).clone());
    if applied.effect != Effect::Unchanged {
        tx.put(guard_key(), GuardValue {});
    }
    Ok(applied)
}
