//! A backup's file is lines of JSON: a header, one for each key in order, and the checksum of all those.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{BackupId, StoredValue};
use crate::stored::Key;
use crate::{Error, Result, Timestamp, text};

const FORMAT: u32 = 1;
const START: &[u8] = br#"{"trimtab_backup":"#;
const START_OF_END: &[u8] = br#"{"sha256":"#;
/// More than the largest value that etcd advises, written byte by byte.
const LINE_BYTES_MAX: usize = 64 * 1024 * 1024;

#[derive(Serialize, Deserialize)]
struct Header {
    trimtab_backup: u32,
    #[serde(default)]
    release: String,
    #[serde(default)]
    revision: u64,
    #[serde(default)]
    taken_at: Timestamp,
}

#[derive(Serialize, Deserialize, PartialEq)]
struct End {
    sha256: String,
    records: u64,
}

impl End {
    fn new(checksum: &Sha256, records: u64) -> Self {
        Self { sha256: checksum.clone().finalize().iter().map(|byte| format!("{byte:02x}")).collect(), records }
    }
}

/// Writes a backup, piece by piece.
pub struct Writer {
    checksum: Sha256,
    records: u64,
    pending: Vec<u8>,
}

impl Writer {
    /// Starts one.
    pub fn new(revision: u64, taken_at: Timestamp) -> Self {
        let mut writer = Self { checksum: Sha256::new(), records: 0, pending: Vec::new() };
        let release = env!("CARGO_PKG_VERSION").to_owned();
        writer.line(&Header { trimtab_backup: FORMAT, release, revision, taken_at });
        writer
    }

    fn line(&mut self, line: &impl Serialize) {
        let start = self.pending.len();
        serde_json::to_writer(&mut self.pending, line).expect("lines have only text keys");
        self.pending.push(b'\n');
        self.checksum.update(&self.pending[start..]);
    }

    /// Keys must come in the order of their bytes.
    pub fn add(&mut self, key: &Key, bytes: &[u8]) {
        self.line(&StoredValue::new(key, bytes));
        self.records += 1;
    }

    /// What has been written since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.pending)
    }

    /// The rest.
    pub fn finish(mut self) -> Vec<u8> {
        self.line(&End::new(&self.checksum, self.records));
        self.pending
    }
}

/// Reads a backup, piece by piece. Nothing that it yields counts until [`finish`](Self::finish) has passed it.
#[derive(Default)]
pub struct Reader {
    checksum: Sha256,
    partial: Vec<u8>,
    lines: u64,
    records: u64,
    last_key: String,
    header: Option<Header>,
    end: Option<End>,
}

fn refusal(cause: impl Into<String>) -> Error {
    Error::invalid("backup", cause)
}

impl Reader {
    /// Takes the next bytes, and yields the values that they complete.
    pub fn feed(&mut self, bytes: &[u8], mut found: impl FnMut(StoredValue)) -> Result<()> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.partial.len() > LINE_BYTES_MAX {
                self.end_line()?.into_iter().for_each(&mut found);
            }
        }
        Ok(())
    }

    /// Line ends, blank lines and a byte order mark are no part of the checksum, since editors change them.
    fn end_line(&mut self) -> Result<Option<StoredValue>> {
        let whole = std::mem::take(&mut self.partial);
        let decoded = text::decode(&whole);
        let line = decoded.as_deref().map_or(&whole[..], str::as_bytes).trim_ascii();
        self.lines += 1;
        let number = self.lines;
        let damaged = |what: &str| refusal(format!("is damaged: line {number} {what}"));
        let unreadable = |_| damaged("cannot be read");
        let value = match line {
            [] => return Ok(None),
            _ if self.end.is_some() => return Err(damaged("comes after its end")),
            _ if self.header.is_none() => {
                self.header = Some(header(line)?);
                None
            }
            _ if line.starts_with(START_OF_END) => {
                self.end = Some(serde_json::from_slice(line).map_err(unreadable)?);
                return Ok(None);
            }
            _ => {
                let value: StoredValue = serde_json::from_slice(line).map_err(unreadable)?;
                if value.key <= self.last_key {
                    return Err(damaged("is out of order"));
                }
                self.last_key.clone_from(&value.key);
                self.records += 1;
                Some(value)
            }
        };
        self.checksum.update(line);
        self.checksum.update(b"\n");
        Ok(value)
    }

    /// Checks that all of it came, unchanged. Returns its id and revision.
    pub fn finish(mut self) -> Result<(BackupId, u64)> {
        let is_ours = self.header.is_some() || self.partial.iter().zip(START).all(|(given, ours)| given == ours);
        let had_bytes = self.header.is_some() || !self.partial.is_empty();
        match self.end_line() {
            Err(error) if !is_ours || self.end.is_some() => return Err(error),
            _ => {}
        }
        let (Some(header), Some(end)) = (self.header, self.end) else {
            return Err(refusal(if had_bytes {
                "is cut short: its last line, the checksum, is missing"
            } else {
                "is empty"
            }));
        };
        if end != End::new(&self.checksum, self.records) {
            return Err(refusal("is damaged: it does not match its checksum"));
        }
        Ok((BackupId { sha256: end.sha256, records: end.records, taken_at: header.taken_at }, header.revision))
    }
}

fn header(line: &[u8]) -> Result<Header> {
    let cause = match serde_json::from_slice::<Header>(line) {
        Ok(header @ Header { trimtab_backup: FORMAT, .. }) => return Ok(header),
        Ok(header) => &format!("has format {}, which needs a newer release", header.trimtab_backup),
        _ if line.starts_with(START) => "is damaged: its header cannot be read",
        _ => "is not a backup as `trimtab export` wrote it; if it has been compressed or converted since, undo that",
    };
    Err(refusal(cause))
}
