//! The units family: members, groups, their status, and binding a gang all or none.

mod binder;
mod handle;
mod index;
mod private;
pub(crate) mod reads;
pub(crate) mod rules;

use actix::Addr;
pub(crate) use binder::Caller;
pub use handle::Units;
pub(crate) use index::MemberIndex;
pub use private::UnitSnapshot;
pub(crate) use reads::as_seen;
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::{Change, EventKind, Result, setters};

use crate::commit::owner::Owner;
use crate::core::Core;
use crate::reconcile::{Family, Next};
use crate::snapshot::Snapshot;
use crate::tx::Tx;

const NAME: &str = "UnitStatusStore";

/// How a store judges members.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitConfig {
    scheduler_name: String,
}

impl Default for UnitConfig {
    fn default() -> Self {
        Self { scheduler_name: "trimtab".to_owned() }
    }
}

impl UnitConfig {
    setters! {
        /// An added member's assumption counts only if it is for this scheduler, for `default-scheduler`,
        /// or for none. The default is `trimtab`.
        scheduler_name: impl Into<String> => scheduler_name.into();
    }
}

pub(crate) struct UnitFamily;

impl Family for UnitFamily {
    const RULE: &str = "units";
    const TRIGGERS: &[EventKind] = &[EventKind::UnitChanged, EventKind::MemberCreated, EventKind::MemberChanged];

    fn owner(core: &Core) -> &Addr<Owner> {
        &core.owners.units
    }

    fn all(snapshot: &Snapshot) -> Vec<Key> {
        let stored = snapshot.scan(Collection::Unit).map(|(key, _)| key);
        // A unit's record is missing only if it was deleted while unreadable.
        stored.chain(snapshot.members.units().filter(|key| snapshot.entry(key).is_none())).cloned().collect()
    }

    fn affected(_: &Snapshot, change: &Change, keys: &mut Vec<Key>) {
        let key = match change {
            Change::UnitChanged { after, .. } => after.key.stored(),
            Change::MemberCreated { after, .. } | Change::MemberChanged { after, .. }
                if after.assumption.is_some() || after.cell.is_some() =>
            {
                after.unit_key().stored()
            }
            _ => return,
        };
        keys.extend(Some(key).filter(|key| keys.last() != Some(key)));
    }

    fn reconcile(tx: &mut Tx<'_>, key: &Key, full: bool) -> Result<Next> {
        rules::upkeep::reconcile(tx, key, full)
    }
}
