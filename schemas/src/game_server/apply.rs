//! Applying a server over a stored one: users' parts are replaced, and the store's stay.

use std::collections::BTreeSet;

use super::{Counter, GameServer, OUR_PREFIX, ServerStatus};
use crate::check::Validate;
use crate::{Error, ErrorCode, Labels, Result};

/// Puts back what the store wrote, and what was added at run time unless it is given anew.
fn keep(new: &mut Labels, stored: &Labels, added: &BTreeSet<String>, ours: impl Fn(&str) -> bool) {
    for (key, value) in stored.iter().filter(|(key, _)| added.contains(*key) || ours(key)) {
        new.entry(key.clone()).or_insert_with(|| value.clone());
    }
}

#[doc(hidden)]
impl GameServer {
    /// The server less all that is the store's to write.
    pub fn as_given(&self) -> Self {
        let mut given = Self {
            labels: self.labels.clone(),
            annotations: self.annotations.clone(),
            finalizers: self.finalizers.clone(),
            spec: self.spec.clone(),
            ..Self::new(&self.namespace, &self.name)
        };
        given.annotations.retain(|key, _| !key.starts_with(OUR_PREFIX));
        given.finalizers.retain(|finalizer| !finalizer.starts_with(OUR_PREFIX));
        given.spec.constraints.retain(|constraint| constraint.cause.is_none());
        given
    }

    /// What applying this valid server makes of the `stored` one, before it is reconciled.
    pub fn applied_over(&self, stored: Option<&Self>) -> Result<Self> {
        let mut new = self.as_given();
        if !new.spec.containers.is_empty() {
            new.find_container(Self::MAIN_CONTAINER)?;
        }
        new.apply_defaults();
        let Some(stored) = stored else {
            let (counters, lists) = (new.spec.counters.clone(), new.spec.lists.clone());
            new.status = ServerStatus { counters, lists, ..ServerStatus::default() };
            return Ok(new);
        };
        stored.must_allow(&new)?;
        keep(&mut new.labels, &stored.labels, &stored.status.added_labels, |_| false);
        keep(&mut new.annotations, &stored.annotations, &stored.status.added_annotations, |key| {
            key.starts_with(OUR_PREFIX)
        });
        // Last, as the reconciler adds them, so that applying the same again changes nothing.
        new.spec.constraints.extend(stored.spec.constraints.iter().filter(|old| old.cause.is_some()).cloned());
        (new.uid, new.tag, new.status) = (stored.uid, stored.tag, stored.status.clone());
        new.creation_time = stored.creation_time;
        new.follow_counters(stored)?;
        new.follow_lists(stored)?;
        new.validate().map(|()| new)
    }

    fn conflict(&self, field: &str, cause: &str) -> Error {
        Error::invalid(field, format!("{cause} on the game server {self}")).with_code(ErrorCode::Conflict)
    }

    /// A running process cannot be given other ports or another cell, and only its main image can be swapped.
    fn must_allow(&self, new: &Self) -> Result<()> {
        if self.deletion_time.is_some() {
            return Err(Error::new(ErrorCode::Refused, format!("the game server {self} is being deleted")));
        }
        let (old, new) = (&self.spec, &new.spec);
        let same_containers =
            old.containers.len() == new.containers.len()
                && old.containers.iter().zip(&new.containers).all(|(old, new)| {
                    old.name == new.name && (old.name == Self::MAIN_CONTAINER || old.image == new.image)
                });
        let fixed = [
            ("spec.ports", old.ports == new.ports),
            ("spec.cell_id", old.cell_id == new.cell_id),
            ("spec.shared_ports", old.shared_ports == new.shared_ports),
            ("spec.containers", same_containers),
        ];
        match fixed.into_iter().find(|(_, same)| !same).filter(|_| self.status.workload.is_some()) {
            Some((field, _)) => Err(self.conflict(field, "cannot change now that a workload is requested")),
            None => Ok(()),
        }
    }

    /// Counts are live, so only counters that come or go, and capacities that the spec changes, are taken over.
    fn follow_counters(&mut self, stored: &Self) -> Result<()> {
        self.status.counters.retain(|name, _| self.spec.counters.contains_key(name));
        for (name, given) in &self.spec.counters {
            let live = self.status.counters.entry(name.clone()).or_insert(*given);
            if stored.spec.counters.get(name).is_none_or(|old| old.capacity != given.capacity) {
                *live = Counter::new(live.count, given.capacity);
            }
            if live.count > live.capacity {
                let cause = format!("must not fall below the count, {},", live.count);
                return Err(stored.conflict(&format!("spec.counters.{name}.capacity"), &cause));
            }
        }
        Ok(())
    }

    /// The same for lists and their values.
    fn follow_lists(&mut self, stored: &Self) -> Result<()> {
        self.status.lists.retain(|name, _| self.spec.lists.contains_key(name));
        for (name, given) in &self.spec.lists {
            let live = self.status.lists.entry(name.clone()).or_insert_with(|| given.clone());
            if stored.spec.lists.get(name).is_none_or(|old| old.capacity != given.capacity) {
                live.capacity = given.capacity;
            }
            if live.values.len() as u64 > live.capacity {
                let cause = format!("must not fall below the length, {},", live.values.len());
                return Err(stored.conflict(&format!("spec.lists.{name}.capacity"), &cause));
            }
        }
        Ok(())
    }
}
