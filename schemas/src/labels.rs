//! Labels and annotations.

use std::collections::BTreeMap;

use crate::check::{Checks, ID_BYTES_MAX, NAME_BYTES_MAX, quoted};

/// Labels or annotations, by key.
pub type Labels = BTreeMap<String, String>;

pub(crate) const LABELS_MAX: usize = 64;
pub(crate) const ANNOTATIONS_BYTES_MAX: usize = 32 * 1024;

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

/// Why `text` cannot be a key. Keys and values hold nothing that a selector gives a meaning to.
pub(crate) fn key_fault(text: &str) -> Option<String> {
    let sound = (1..=NAME_BYTES_MAX).contains(&text.len()) && text.bytes().all(|byte| is_plain(byte) || byte == b'/');
    (!sound)
        .then(|| format!("{} is not 1 to {NAME_BYTES_MAX} ASCII letters, digits, '_', '-', '.' or '/'", quoted(text)))
}

/// Why `text` cannot be a label's value.
pub(crate) fn value_fault(text: &str) -> Option<String> {
    let sound = text.len() <= ID_BYTES_MAX && text.bytes().all(is_plain);
    (!sound).then(|| format!("{} is not up to {ID_BYTES_MAX} ASCII letters, digits, '_', '-' or '.'", quoted(text)))
}

pub(crate) fn bytes_of(annotations: &Labels) -> usize {
    annotations.iter().map(|(key, value)| key.len() + value.len()).sum()
}

impl Checks {
    /// Checks names that have the form of a label's key, and how many there are.
    pub fn keys<'k>(&mut self, field: &str, keys: impl IntoIterator<Item = &'k String>, max: usize) -> &mut Self {
        let mut count = 0;
        for key in keys {
            count += 1;
            key_fault(key).map(|fault| self.fail(field, fault));
        }
        self.count(field, count, max)
    }

    /// Checks a record's `labels` and `annotations`.
    pub fn metadata(&mut self, labels: &Labels, annotations: &Labels) -> &mut Self {
        for fault in labels.values().filter_map(|value| value_fault(value)) {
            self.fail("labels", fault);
        }
        self.keys("labels", labels.keys(), LABELS_MAX).keys("annotations", annotations.keys(), usize::MAX);
        self.bytes("annotations", bytes_of(annotations), ANNOTATIONS_BYTES_MAX)
    }
}
