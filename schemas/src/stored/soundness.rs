//! What a stored value must meet to count as readable.
//!
//! Only what the rules rely on is checked: a limit that a later release raises must not hide that release's records.

use super::*;
use crate::check::{Checks, Validate};
use crate::*;

/// A record as it comes from the backend.
pub(crate) trait Sound {
    /// Whether `key`, which is in the record's collection, is the one that the record names.
    fn belongs_under(&self, key: &Key) -> bool;

    /// Notes its faults.
    fn check_stored(&self, _: &mut Checks) {}
}

fn has_ids<const N: usize>(key: &Key, ids: [&str; N]) -> bool {
    key.ids().into_iter().flatten().map(|id| &**id).eq(ids)
}

/// Declares each type's test of its key, and its checks if it has any.
macro_rules! sound {
    ($($($type:ty),+: |$it:pat_param, $key:pat_param| $belongs:expr $(, |$checks:ident| $check:expr)?;)+) => {$(
        sound!(@each [$($type),+] {
            #[allow(unused_variables, reason = "some tests need only the key")]
            fn belongs_under(&self, $key: &Key) -> bool {
                let $it = self;
                $belongs
            }

            $(fn check_stored(&self, $checks: &mut Checks) {
                let $it = self;
                $check;
            })?
        });
    )+};
    (@each [$($type:ty),+] $methods:tt) => { $(impl Sound for $type $methods)+ };
}

sound! {
    Identity, ImportCheckpoint, Sequence, Candidate, Contender, GuardValue, SharedPorts, Ping: |_, _| true;
    Unrouted, LostRoutes, CompactionRefusal: |_, _| true;
    EncryptedSecret: |it, key| has_ids(key, [&it.name]);
    LogRequest: |it, key| has_ids(key, [&it.cell_id, &it.feed]), |checks| checks.id("name", &it.name);
    Home: |it, key| has_ids(key, [&it.process_guid]) && key.index() == Some(it.index),
        |checks| checks.optional_id("cell_id", &it.cell_id);
    Task: |it, key| has_ids(key, [&it.task_guid]), |checks| {
        // These become keys, and the names of files.
        checks.id("task_guid", &it.task_guid).id("run_of", it.log_name()).require(it.tag.is_some(), "tag", "is required");
        it.holder().inspect(|holder| holder.check(checks));
    };
    NamedRouter: |it, key| has_ids(key, [&it.name]);
    ProcessVersion: |it, key| has_ids(key, [&it.process.process_guid]) && key.index() == Some(it.version),
        |checks| it.process.check_stored(checks);
    Tombstone: |it, _| true, |checks| checks.require(it.first <= it.last, "last", "must not be below first");
    Domain: |it, key| has_ids(key, [&it.name]);
    CellRecord: |it, key| has_ids(key, [&it.registration.cell_id]);
    CellRegistration: |it, key| has_ids(key, [&it.cell_id]);
    DesiredLrp: |it, key| has_ids(key, [&it.process_guid]), |checks| checks
        .dotted_id("domain", &it.domain)
        .range("instances", it.instances, 0..=DesiredLrp::INSTANCES_MAX.into())
        .require(it.tag.is_some(), "tag", "is required");
    Slot: |it, key| it.records.iter().all(|one| has_ids(key, [&one.process_guid]) && key.index() == Some(one.index)),
        |checks| it.check(checks);
    StopRequest: |it, key| has_ids(key, [&it.process_guid, &it.instance_guid]) && key.index() == Some(it.index),
        |checks| it.check(checks);
    InstanceEnd: |InstanceEnd { instance, .. }, key| {
        has_ids(key, [&instance.process_guid, &instance.instance_guid]) && key.index() == Some(instance.index)
    };
    PortRange: |it, key| has_ids(key, [&it.name]), |checks| it.check(checks);
    PortHolding: |it, key| has_ids(key, [&it.cell_id, &it.range, &it.ref_id]),
        |checks| checks.require(it.ports.is_sorted_by(|a, b| a < b), "ports", "must ascend");
    GameServer: |it, key| has_ids(key, [&it.namespace, &it.name]), |checks| {
        // These become keys.
        checks
            .optional_id("status.cell_id", &it.status.cell_id)
            .optional_id("spec.cell_id", &it.spec.cell_id)
            .optional_id("spec.shared_ports", &it.spec.shared_ports)
            .require(it.uid.is_some() && it.tag.is_some(), "tag", "is required, and so is uid");
        for key in &it.status.request_keys {
            checks.dotted_id("status.request_keys", key);
        }
    };
    Allocation: |it, key| has_ids(key, [&it.namespace, &it.request_key]), |checks| checks.dotted_id("name", &it.name);
    MemberRecord: |it, key| {
        let unit = it.either().map(|member| member.unit_key());
        let mut both = it.member.iter().chain(it.staged.as_ref().map(|staged| &staged.member));
        unit.is_some() && both.all(|member| has_ids(key, [&member.uid]) && Some(member.unit_key()) == unit)
    }, |checks| it.either().inspect(|member| member.unit_key().check(checks));
    UnitRecord: |it, key| it.unit.key.stored() == *key;
    Interpreter: |it, key| has_ids(key, [it.name()]), |checks| checks.require(it.tag.is_some(), "tag", "is required");
    Object: |it, key| it.key.stored() == *key, |checks| checks
        .require(it.document.is_object(), "document", "must be an object")
        .require(it.tag.is_some(), "tag", "is required")
        .id("process_guid", it.process_guid.as_deref().unwrap_or("x"));
    Route: |it, key| it.key() == *key, |checks| checks.require(it.tag.is_some(), "tag", "is required");
    Rollout: |it, key| it.key() == *key,
        |checks| it.check_steps_stored(checks.require(it.tag.is_some(), "tag", "is required"));
}
