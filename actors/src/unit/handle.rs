//! The handle for members, groups and their units.

use trimtab_engine::{Core, Tx, Watch};
use trimtab_schemas::check::Validate;
use trimtab_schemas::event::streams;
use trimtab_schemas::{
    Applied, Binding, Group, Listing, Member, Query, Result, SchedulingStatus, Unit, UnitKey, UnitStatus, WatchOptions,
};

use super::binder::Caller;
use super::rules::{groups, members};
use super::{NAME, UnitConfig, UnitFamily, UnitSnapshot, reads};
use crate::listing::list;

/// Scheduling units: how far each has got, and which of its members hold a place. It does not choose cells.
///
/// A call that fails changes nothing, and one that changes nothing emits no event.
#[derive(Clone)]
pub struct Units {
    pub(crate) core: Core,
}

impl Units {
    /// The name of this kind of store.
    pub const NAME: &str = NAME;

    /// The same.
    pub fn name(&self) -> &'static str {
        NAME
    }

    fn config(&self) -> UnitConfig {
        self.core.controller::<UnitFamily>().config.clone()
    }

    async fn decide<T: Send + 'static>(
        &self,
        rule: impl Fn(&mut Tx<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        Caller::admit(&self.core)?.decide(rule).await
    }

    /// A view of every unit at the current revision. Its cost does not depend on how many there are.
    pub async fn snapshot(&self) -> Result<UnitSnapshot> {
        Ok(UnitSnapshot::of((*self.core.current().await?).clone(), self.config(), &self.core.settings))
    }

    /// Replaces all that `target` holds with the live contents at the current revision.
    pub async fn update_snapshot(&self, target: &mut UnitSnapshot) -> Result<()> {
        self.snapshot().await.map(|snapshot| *target = snapshot)
    }

    /// Follows members and units.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        self.core.watch(options.within(streams::UNITS)?).await
    }
}

/// Members.
impl Units {
    /// Stores a member, in place of any with its uid. It never takes a place away, or unbinds.
    pub async fn add_member(&self, member: &Member) -> Result<Applied<Member>> {
        member.validate()?;
        let (member, config) = (member.clone(), self.config());
        self.decide(move |tx| members::add(tx, &config, &member)).await
    }

    /// Removes the stored member that has `old`'s uid, and stores `new`. So a member can change its unit or lose its place.
    pub async fn update_member(&self, old: &Member, new: &Member) -> Result<Applied<Member>> {
        new.validate()?;
        let (old_uid, new, config) = (old.uid.clone(), new.clone(), self.config());
        self.decide(move |tx| members::update(tx, &config, &old_uid, &new)).await
    }

    /// Removes a member, placed or not, and says whether there was one. Its unit's status stays.
    pub async fn delete_member(&self, uid: &str) -> Result<bool> {
        let uid = uid.to_owned();
        self.decide(move |tx| members::delete(tx, &uid)).await
    }

    /// Holds a place for a member on the cell of its assumption, or renews that. An absent member is created.
    /// If it is bound, or assumed on another cell, that is `AlreadyPlaced`.
    pub async fn assume_member(&self, member: &Member) -> Result<Member> {
        members::check_assumable(member)?;
        let member = member.clone();
        self.decide(move |tx| members::assume(tx, &member)).await
    }

    /// Takes an assumption back. An absent member is fine, and a bound one is `NotAssumed`.
    pub async fn forget_member(&self, uid: &str) -> Result<()> {
        let uid = uid.to_owned();
        self.decide(move |tx| members::forget(tx, &uid)).await
    }

    /// One member.
    pub async fn get_member(&self, uid: &str) -> Result<Member> {
        reads::member(&*self.core.current().await?, uid)
    }

    /// Members by uid, placed or not, those of earlier groups too. Filters: `namespace`, `cell_id`, and the unit's `name`.
    pub async fn list_members(&self, query: &Query) -> Result<Listing<Member>> {
        list(&self.core, query).await
    }
}

/// Groups and status.
impl Units {
    /// Sets a group, and its unit's status from its phase. For the same uid a final status is kept;
    /// a new uid starts afresh, without the old group's members.
    pub async fn add_group(&self, group: &Group) -> Result<Applied<Group>> {
        self.update_group(group, group).await
    }

    /// As [`add_group`](Self::add_group), and in the same write deletes the group of `old`'s name, if that is another.
    pub async fn update_group(&self, old: &Group, new: &Group) -> Result<Applied<Group>> {
        new.validate()?;
        let (old, new) = (old.unit_key(), new.clone());
        self.decide(move |tx| groups::put(tx, &old, &new)).await
    }

    /// Deletes a group and clears its status, and says whether there was one. Its placed members stay listed.
    pub async fn delete_group(&self, namespace: &str, name: &str) -> Result<bool> {
        let key = UnitKey::group(namespace, name);
        self.decide(move |tx| groups::delete(tx, &key)).await
    }

    /// Binds every member of the list or none, however many there are, and creates those that are absent.
    ///
    /// Until the group is Scheduled, a list that leaves it under a minimum is `BelowMinimum`. It is safe to repeat.
    pub async fn bind_gang(&self, binding: &Binding) -> Result<Unit> {
        binding.validate()?;
        Caller::admit(&self.core)?.bind(binding.clone()).await
    }

    /// Stores a status, even with no group. Changing `Scheduled` or `Timeout` is `AlreadyFinal`.
    pub async fn set_unit_scheduling_status(&self, key: &UnitKey, status: SchedulingStatus) -> Result<Unit> {
        let key = key.clone();
        self.decide(move |tx| groups::set_status(tx, &key, status)).await
    }

    /// A unit's status; `Unknown` if nothing is stored.
    pub async fn get_unit_scheduling_status(&self, key: &UnitKey) -> Result<SchedulingStatus> {
        Ok(reads::unit(&*self.core.current().await?, key)?.status)
    }

    /// A unit's status and placed members, from one revision.
    pub async fn get_unit_status(&self, key: &UnitKey) -> Result<UnitStatus> {
        reads::status(&*self.core.current().await?, key)
    }

    /// One group.
    pub async fn get_group(&self, namespace: &str, name: &str) -> Result<Group> {
        reads::group(&*self.core.current().await?, &UnitKey::group(namespace, name))
    }

    /// Groups. Filters: `namespace`, `name`, and the status as `state`.
    pub async fn list_groups(&self, query: &Query) -> Result<Listing<Group>> {
        list(&self.core, query).await
    }

    /// The units that have a group, a status or a member. The filters are those of groups.
    pub async fn list_units(&self, query: &Query) -> Result<Listing<Unit>> {
        list(&self.core, query).await
    }
}
