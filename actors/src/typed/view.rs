//! Reads of one revision that guard nothing.

use std::sync::Arc;

use trimtab_engine::Snapshot;
use trimtab_schemas::stored::CellRecord;
use trimtab_schemas::{ActualLrp, Cell, Object, Result};

use super::{Kind, KindIndex, Resource, key_of};
use crate::reads::Reads;

/// The store at one revision, from this process's memory. What it shows may have changed by the time that a write lands.
#[derive(Clone, Copy)]
pub struct View<'a>(&'a Snapshot);

impl std::fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("View").field("revision", &self.0.revision).finish_non_exhaustive()
    }
}

impl<'a> View<'a> {
    #[doc(hidden)]
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self(snapshot)
    }

    /// One resource, if it is stored. One that does not fit the type is `Corrupt`.
    pub fn get<K: Kind>(self, namespace: &str, name: &str) -> Result<Option<Resource<K>>> {
        self.0.read::<Object>(&key_of::<K>(namespace, name)?.stored())?.map(Resource::read).transpose()
    }

    /// The resources that an index files under `value`, in every namespace, by namespace and name.
    pub fn find<K: Kind>(self, index: &str, value: &str) -> Result<Vec<Resource<K>>> {
        KindIndex::find::<K>(self.0, index, value)?.into_iter().map(Resource::read).collect()
    }

    /// A process's actual LRPs, by index.
    pub fn actual_lrps(self, process_guid: &str) -> Vec<ActualLrp> {
        self.0.each_record(&process_guid.into(), 0).map(Arc::unwrap_or_clone).collect()
    }

    /// Every cell that has registered, by id.
    pub fn cells(self) -> Vec<Cell> {
        self.0.all::<CellRecord>().map(|cell| Cell::new(cell, self.0.is_present(&cell.registration.cell_id))).collect()
    }
}
