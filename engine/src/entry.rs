//! What a key holds in the cache: a record, or its bytes until somebody looks.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::num::NonZero;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::fast::FixedState;
use trimtab_schemas::stored::{Decoded, Packed, Record, Stored};

use crate::backend::{LeaseId, Value};
use crate::cache::ledger::Ledger;

/// A packed record that is read this often between two sweeps is kept decoded. The passes over every record read
/// each fewer times, so they leave nothing behind.
const HOT_READS: u32 = 8;
/// So many bytes take long enough to decode that they count as one more read.
const BYTES_PER_READ: u32 = 4 * 1024;
/// The count of reads has the low byte, and the number of the sweep that they came after has the rest.
const READS_MASK: u32 = 0xff;

#[derive(Debug)]
pub struct Entry {
    /// When it was last written.
    pub revision: u64,
    /// No backend has a lease 0, and a word less puts each entry in a smaller size class of the heap.
    lease: Option<NonZero<LeaseId>>,
    /// Its encoded size.
    pub bytes: u32,
    /// About the memory that it takes when decoded.
    pub weight: u32,
    checksum: u32,
    reads: AtomicU32,
    /// Always set, unless it is packed.
    decoded: OnceLock<Decoded>,
    packed: Option<(Packed, Arc<Ledger>)>,
}

fn checksum(bytes: &[u8]) -> u32 {
    FixedState::default().hash_one(bytes) as u32
}

impl Entry {
    /// `value` is what `stored` decodes to. A key whose `earlier` value was in demand stays so.
    pub(crate) fn new(value: &Decoded, stored: &Value, ledger: &Arc<Ledger>, earlier: Option<&Self>) -> Self {
        let size = |bytes: usize| u32::try_from(bytes).unwrap_or(u32::MAX);
        let entry = Self {
            revision: stored.revision,
            lease: stored.lease.and_then(NonZero::new),
            bytes: size(stored.bytes.len()),
            weight: size(value.weight(&stored.bytes)),
            checksum: checksum(&stored.bytes),
            reads: earlier.map_or(0, |earlier| earlier.reads.load(Ordering::Relaxed)).into(),
            decoded: OnceLock::new(),
            packed: Packed::of(value, &stored.bytes).map(|packed| (packed, ledger.clone())),
        };
        if entry.packed.is_none() || (earlier.is_some() && entry.is_in_demand()) {
            entry.keep(|| value.clone());
        }
        entry
    }

    /// A record that is in no backend. No guard made earlier can hold for its revision.
    pub(crate) fn unstored(value: Decoded) -> Self {
        let (reads, decoded) = (0.into(), value.into());
        Self { revision: u64::MAX, lease: None, bytes: 0, weight: 0, checksum: 0, reads, decoded, packed: None }
    }

    /// The same entry without its decoded record, if it has one that it can do without.
    pub(crate) fn repacked(&self) -> Option<Self> {
        let packed = self.decoded.get().and(self.packed.clone())?;
        Some(Self { reads: 0.into(), decoded: OnceLock::new(), packed: Some(packed), ..*self })
    }

    pub fn lease(&self) -> Option<LeaseId> {
        self.lease.map(NonZero::get)
    }

    pub(crate) fn packed(&self) -> Option<&Packed> {
        self.packed.as_ref().map(|(packed, _)| packed)
    }

    /// Whether it was made from this very write.
    pub(crate) fn is_of(&self, stored: &Value) -> bool {
        self.revision == stored.revision && self.checksum == checksum(&stored.bytes)
    }

    /// Counts a read or a rewrite.
    fn is_in_demand(&self) -> bool {
        let Some((_, ledger)) = &self.packed else { return false };
        let (sweep, seen) = (ledger.sweeps() << READS_MASK.count_ones(), self.reads.load(Ordering::Relaxed));
        let earlier = if seen & !READS_MASK == sweep { seen & READS_MASK } else { 0 };
        let reads = HOT_READS.min(earlier + (1 + self.bytes / BYTES_PER_READ).min(HOT_READS / 2));
        self.reads.store(sweep | reads, Ordering::Relaxed);
        reads == HOT_READS && ledger.has_room()
    }

    fn unpack(&self) -> Decoded {
        self.packed().expect("an entry that is not decoded is packed").unpack().into()
    }

    fn keep(&self, decode: impl FnOnce() -> Decoded) -> &Decoded {
        let mut is_new = false;
        let value = self.decoded.get_or_init(|| {
            is_new = true;
            decode()
        });
        // Only now, or a sweep could come before there is anything to pack.
        self.packed.iter().filter(|_| is_new).for_each(|(_, ledger)| ledger.charge(&value.record, self.weight));
        value
    }

    /// The value. A packed one is decoded for the caller alone, unless it is in demand. This is the way to go
    /// through many records.
    pub fn value(&self) -> Cow<'_, Decoded> {
        match self.decoded.get() {
            Some(value) => Cow::Borrowed(value),
            None if !self.packed().is_some_and(Packed::is_quick) && self.is_in_demand() => {
                Cow::Borrowed(self.keep(|| self.unpack()))
            }
            None => Cow::Owned(self.unpack()),
        }
    }

    /// The same for the record, if it is readable.
    pub fn read<T: Stored>(&self) -> Option<Arc<T>> {
        T::from_record(&self.value().record).cloned()
    }

    /// Lends the record. A packed one then stays decoded for as long as the caller's snapshot lives.
    pub fn record(&self) -> &Record {
        &self.keep(|| self.unpack()).record
    }

    /// The same, if it is readable.
    pub fn record_as<T: Stored>(&self) -> Option<&Arc<T>> {
        T::from_record(self.record())
    }

    /// The value, if it is not packed. One that is unreadable, or has fields that we do not know, never is.
    pub fn unpacked(&self) -> Option<&Decoded> {
        self.decoded.get().filter(|_| self.packed.is_none())
    }

    pub fn is_unreadable(&self) -> bool {
        self.unpacked().is_some_and(|value| matches!(value.record, Record::Unreadable(_)))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some((_, ledger)) = self.decoded.get().and(self.packed.as_ref()) {
            ledger.refund(self.weight);
        }
    }
}
