//! An outline of each earlier version, so that a write of a process decodes none of them.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use imbl::OrdMap;
use trimtab_engine::Index;
use trimtab_schemas::stored::{Decoded, Id, Key, Stored};
use trimtab_schemas::{DesiredLrp, ProcessVersion, Tag};

#[derive(Clone, Copy)]
pub(super) struct Outline {
    pub(super) version: u32,
    /// The process's, as it last stood under this version.
    pub(super) tag: Option<Tag>,
    pub(super) has_failed: bool,
    /// See [`digest_of`].
    pub(super) digest: u64,
}

/// Equal definitions have equal digests.
pub(super) fn digest_of(lrp: &DesiredLrp) -> u64 {
    FixedState::default().hash_one((&lrp.actions, &lrp.files, lrp.memory_mb))
}

#[derive(Clone, Default)]
pub(super) struct VersionIndex(OrdMap<(Id, u32), Outline>);

impl Index for VersionIndex {
    fn name(&self) -> &str {
        "versions"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Version(..))
    }

    fn update(&mut self, key: &Key, _: Option<&Decoded>, after: Option<&Decoded>) {
        let Key::Version(guid, version) = key else { return };
        let outline = |it: &ProcessVersion| Outline {
            version: it.version,
            tag: it.process.tag,
            has_failed: it.failure.is_some(),
            digest: digest_of(&it.process),
        };
        match after.and_then(|value| ProcessVersion::from_record(&value.record)) {
            Some(stored) => self.0.insert((guid.clone(), *version), outline(stored)),
            None => self.0.remove(&(guid.clone(), *version)),
        };
    }
}

impl VersionIndex {
    /// A process's readable versions, by number.
    pub(super) fn of(&self, guid: &Id) -> impl Iterator<Item = Outline> + use<'_> {
        self.0.range((guid.clone(), 0)..=(guid.clone(), u32::MAX)).map(|(_, outline)| *outline)
    }
}
