//! Spares the cache from decoding what this process has just encoded.

use foldhash::HashMap;
use parking_lot::Mutex;
use trimtab_schemas::stored::{Decoded, Key, Record, decode};

use crate::panics;

/// Decodes a value. One that causes a panic counts as unreadable, or the cache would never get past it.
pub(crate) fn read(key: &Key, bytes: &[u8]) -> Decoded {
    panics::catch(|| decode(key, bytes)).unwrap_or_else(|panic| Record::Unreadable(panic.to_string().into()).into())
}

/// The records of our writes in flight, with their bytes.
#[derive(Default)]
pub(crate) struct Echoes(Mutex<HashMap<Key, (Vec<u8>, Record)>>);

impl Echoes {
    /// `bytes` must be `record` and nothing more.
    pub(crate) fn expect(&self, key: Key, bytes: Vec<u8>, record: Record) {
        self.0.lock().insert(key, (bytes, record));
    }

    pub(crate) fn forget(&self, keys: &[Key]) {
        let mut expected = self.0.lock();
        for key in keys {
            expected.remove(key);
        }
    }

    pub(super) fn decode(&self, key: &Key, bytes: &[u8]) -> Decoded {
        match self.0.lock().remove(key).filter(|(ours, _)| ours == bytes) {
            Some((_, record)) => {
                debug_assert_eq!(decode(key, bytes).record, record, "other processes would read this differently");
                record.into()
            }
            None => read(key, bytes),
        }
    }
}
