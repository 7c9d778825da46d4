//! The units family: members, groups, their status, and binding a gang all or none.

mod binder;
mod handle;
mod index;
mod private;
pub(crate) mod reads;
pub(crate) mod rules;

pub(crate) use binder::Caller;
pub use handle::Units;
pub(crate) use index::MemberIndex;
pub use private::UnitSnapshot;
use trimtab_engine::controller::{Next, Spec, Triggers};
use trimtab_engine::election::Duty;
use trimtab_engine::reconcile::{Depth, Reconciler};
use trimtab_engine::{Blueprint, Snapshot, Tx};
use trimtab_schemas::stored::{Collection, Key, MemberRecord, UnitRecord};
use trimtab_schemas::{Change, EventKind, Result, Timing, setters};

trimtab_engine::owns!(MemberRecord, UnitRecord);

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

pub(crate) fn add_to(blueprint: &mut Blueprint, timing: &Timing, config: UnitConfig) {
    let triggers = [EventKind::UnitChanged, EventKind::MemberCreated, EventKind::MemberChanged];
    let spec = Spec::new("units", Duty::convergence(), timing.pass_interval).triggers(&triggers);
    blueprint.index(MemberIndex::default()).controller(UnitFamily { config, finishing: Default::default() }, spec);
}

pub(crate) struct UnitFamily {
    pub(crate) config: UnitConfig,
    /// Held by the caller who is finishing a large bind.
    finishing: tokio::sync::Mutex<()>,
}

impl Reconciler for UnitFamily {
    const RULE: &str = "units";

    fn all(snapshot: &Snapshot) -> Vec<Key> {
        let stored = snapshot.scan(Collection::Unit).map(|(key, _)| key);
        // A unit's record is missing only if it was deleted while unreadable.
        stored
            .chain(snapshot.index::<MemberIndex>().units().filter(|key| snapshot.entry(key).is_none()))
            .cloned()
            .collect()
    }

    fn affected(&self, _: &Snapshot, change: &Change, triggers: &mut Triggers<Key>) {
        let key = match change {
            Change::UnitChanged { after, .. } => after.key.stored(),
            Change::MemberCreated { after, .. } | Change::MemberChanged { after, .. }
                if after.assumption.is_some() || after.cell.is_some() =>
            {
                after.unit_key().stored()
            }
            _ => return,
        };
        triggers.now([key]);
    }

    fn reconcile(tx: &mut Tx<'_>, key: &Key, depth: Depth) -> Result<Next> {
        rules::upkeep::reconcile(tx, key, depth == Depth::Full)
    }
}
