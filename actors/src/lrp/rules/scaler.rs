//! Lets a record of another family own a process's count.

use std::sync::Arc;

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{DesiredLrp, ScaledBy};

use super::desired::save;
use crate::lrp::index::Scaled;
use crate::marks::Mark;

/// The keys of the processes whose counts are owned by records of one kind.
pub(crate) fn scaled_by(snapshot: &Snapshot, by: ScaledBy) -> impl Iterator<Item = Key> {
    let scaled = Scaled::records::<DesiredLrp>(snapshot).filter(move |process| process.scaled_by == Some(by));
    scaled.map(|process| Key::Desired(process.process_guid.as_str().into()))
}

/// The record that would own a count.
pub(crate) struct Scaler {
    pub(crate) by: ScaledBy,
    pub(crate) key: String,
}

impl Scaler {
    pub(crate) fn owns(&self, process: &DesiredLrp) -> bool {
        process.scaled_by == Some(self.by) && process.scaler.as_ref() == Some(&self.key)
    }

    /// The record of that kind that owns a process's count, if one does.
    pub(crate) fn of(tx: &mut Tx<'_>, guid: &Id, by: ScaledBy) -> trimtab_schemas::Result<Option<Self>> {
        let process =
            tx.get::<DesiredLrp>(&Key::Desired(guid.clone()))?.filter(|process| process.scaled_by == Some(by));
        Ok(process.and_then(|process| Some(Self { by, key: process.scaler.clone()? })))
    }

    /// The process, or why its count cannot be ours now.
    pub(crate) fn find(&self, tx: &mut Tx<'_>, guid: &str) -> Result<Arc<DesiredLrp>, String> {
        let process = tx.get::<DesiredLrp>(&Key::Desired(guid.into())).map_err(|error| error.to_string())?;
        let process = process.ok_or_else(|| format!("the process {guid} does not exist"))?;
        match process.count_owner().filter(|_| !self.owns(&process)) {
            Some(owner) => Err(format!("{guid} is scaled by {owner}")),
            None => Ok(process),
        }
    }

    /// Takes the count over and sets it, or says why that cannot be done now.
    pub(crate) fn set(&self, tx: &mut Tx<'_>, guid: &str, instances: i64) -> Result<(), String> {
        let old = self.find(tx, guid)?;
        let allowed = old.gang.map_or(0, |gang| gang.min_member)..=DesiredLrp::INSTANCES_MAX;
        let count = u32::try_from(instances).ok().filter(|count| allowed.contains(count));
        let count = count.ok_or_else(|| {
            format!("{guid} can have {} to {} instances, not {instances}", allowed.start(), allowed.end())
        })?;
        if !self.owns(&old) || old.instances != count {
            let mut new = (*old).clone().instances(count);
            (new.scaled_by, new.scaler) = (Some(self.by), Some(self.key.clone()));
            save(tx, Some(&old), new, old.instances);
        }
        Ok(())
    }

    /// Gives the count back to the user, as it stands, if it is ours.
    pub(crate) fn release(&self, tx: &mut Tx<'_>, guid: &str) {
        if let Some(old) = tx.get::<DesiredLrp>(&Key::Desired(guid.into())).ok().flatten().filter(|old| self.owns(old))
        {
            let mut new = (*old).clone();
            (new.scaled_by, new.scaler) = (None, None);
            save(tx, Some(&old), new, old.instances);
        }
    }
}
