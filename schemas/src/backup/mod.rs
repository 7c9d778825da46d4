//! Backups: every record at one revision, and the steps in which one is imported.

mod file;
mod spool;

use std::fmt;
use std::io::BufRead;

pub use file::{Reader, Writer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use spool::{Sorter, Spool};

use crate::check::{Checks, Validate, quoted};
use crate::stored::{Backups, Key, foreign_format};
use crate::{Error, ErrorCode, Result, Timestamp};

/// A step stops short of this size, unless one record is larger.
const STEP_BYTES: usize = 1024 * 1024;
const STEP_RECORDS_MAX: usize = 1_000;

/// Whether a backup may hold a key.
pub fn is_backed_up(key: &Key) -> bool {
    key.collection().is_some_and(|collection| key.is_in(collection) && collection.row().backups == Backups::BackedUp)
}

/// One key, with its value exactly as it was stored.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StoredValue {
    /// The key, below the store's prefix.
    key: String,
    /// The value, if it is a JSON object on one line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    value: Option<Box<RawValue>>,
    /// Otherwise its bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    bytes: Option<Vec<u8>>,
}

impl StoredValue {
    fn new(key: &Key, bytes: &[u8]) -> Self {
        let is_plain = bytes.starts_with(b"{") && bytes.ends_with(b"}") && bytes.iter().all(|byte| *byte >= b' ');
        let value: Option<Box<RawValue>> = is_plain.then(|| serde_json::from_slice(bytes).ok()).flatten();
        Self { key: key.to_string(), bytes: value.is_none().then(|| bytes.to_vec()), value }
    }

    /// Where it belongs.
    pub fn key(&self) -> Key {
        Key::parse(&self.key)
    }

    fn size(&self) -> usize {
        self.key.len() + self.bytes().len()
    }

    fn must_be_importable(&self) -> Result<()> {
        self.validate().map_err(|error| error.under("backup"))?;
        let refusal = |format| format!("{} has format {format}, which needs a newer release", self.key);
        foreign_format(self.bytes()).map_or(Ok(()), |format| Err(Error::invalid("backup", refusal(format))))
    }

    /// What to store.
    pub fn bytes(&self) -> &[u8] {
        self.value.as_ref().map(|value| value.get().as_bytes()).or(self.bytes.as_deref()).unwrap_or_default()
    }
}

impl Validate for StoredValue {
    fn check(&self, checks: &mut Checks) {
        checks.require(self.value.is_some() != self.bytes.is_some(), "value", "or else bytes is required");
        if !is_backed_up(&self.key()) {
            checks.fail("key", format!("{} is none that this release imports", quoted(&self.key)));
        }
    }
}

/// Tells one backup from another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BackupId {
    /// The checksum in its last line.
    pub sha256: String,
    /// How many records it has.
    pub records: u64,
    /// When it was taken.
    pub taken_at: Timestamp,
}

/// Some of a backup's records. With none, it begins an import or asks how far that has got.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImportStep {
    /// The backup.
    pub backup: BackupId,
    /// How many records come before these.
    pub offset: u64,
    /// The records.
    pub records: Vec<StoredValue>,
}

impl Validate for ImportStep {
    fn check(&self, checks: &mut Checks) {
        let end = self.offset.checked_add(self.records.len() as u64);
        let mut keys = std::collections::HashSet::new();
        checks
            .id("backup.sha256", &self.backup.sha256)
            .require(end.is_some_and(|end| end <= self.backup.records), "records", "go past the end of the backup")
            .require(self.records.iter().all(|record| keys.insert(&record.key)), "records", "have a key twice")
            .each("records", &self.records);
    }
}

/// The answer to a step.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImportProgress {
    /// How many records are in. The next step starts there.
    pub imported: u64,
}

/// What an export wrote, read back and found to be whole. Past 16 MiB it is kept in the system's temporary folder,
/// which needs room for it twice, in files that have no names.
pub struct Backup {
    id: BackupId,
    revision: u64,
    values: Spool,
}

fn spool_failed(error: std::io::Error) -> Error {
    let code = if error.kind() == std::io::ErrorKind::StorageFull { ErrorCode::NoSpace } else { ErrorCode::Internal };
    let folder = std::env::temp_dir();
    Error::new(
        code,
        format!("cannot keep the backup in {}: {error}; set TMPDIR to a folder with room", folder.display()),
    )
}

impl Backup {
    /// Reads to the end. A backup that is cut short, damaged or of a newer format is `Invalid`.
    pub fn read(mut source: impl BufRead) -> Result<Self> {
        let (mut reader, mut sorter, mut sound) = (Reader::default(), Sorter::new(spool::RUN_BYTES), Ok(()));
        loop {
            let chunk =
                source.fill_buf().map_err(|error| Error::invalid("backup", format!("cannot be read: {error}")))?;
            let length = chunk.len();
            if length == 0 {
                break;
            }
            reader.feed(chunk, |value| {
                if sound.is_ok() {
                    sound = value.must_be_importable().and_then(|()| sorter.add(value).map_err(spool_failed));
                }
            })?;
            source.consume(length);
        }
        // Damage is the better explanation of a value that makes no sense.
        let (id, revision) = reader.finish()?;
        sound?;
        Ok(Self { id, revision, values: sorter.finish().map_err(spool_failed)? })
    }

    /// The revision of its store at which it was taken.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// When it was taken.
    pub fn taken_at(&self) -> Timestamp {
        self.id.taken_at
    }

    /// How many stored values it has.
    pub fn records(&self) -> u64 {
        self.id.records
    }

    /// The step that follows `imported` records, or else the one that begins.
    #[doc(hidden)]
    pub fn step(&self, imported: Option<u64>) -> Result<ImportStep> {
        let rest = imported.map(|imported| self.values.read(imported, STEP_RECORDS_MAX)).transpose();
        let mut records = rest.map_err(spool_failed)?.unwrap_or_default();
        records.truncate(leading(&records, STEP_RECORDS_MAX).len());
        Ok(ImportStep { backup: self.id.clone(), offset: imported.unwrap_or_default(), records })
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backup").field("revision", &self.revision).field("records", &self.records()).finish()
    }
}

/// As many of the first `count_max` as one request holds, and at least one.
pub fn leading(values: &[StoredValue], count_max: usize) -> &[StoredValue] {
    let mut bytes = 0;
    let fitting = values.iter().take(count_max).take_while(|value| {
        bytes += value.size();
        bytes <= STEP_BYTES
    });
    &values[..fitting.count().max(1).min(values.len())]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn written(values: &[(&str, &[u8])]) -> Vec<u8> {
        let mut writer = Writer::new(7, Timestamp::from_unix_nanos(1));
        values.iter().for_each(|(key, bytes)| writer.add(&Key::parse(key), bytes));
        writer.finish()
    }

    fn sample() -> Vec<u8> {
        written(&[("cell/ash", br#"{"format":1,"record":{"a":1.50}}"#), ("desired/web", b"\xff\n")])
    }

    fn refusal(file: &[u8]) -> String {
        Backup::read(file).unwrap_err().to_string()
    }

    #[test]
    fn every_cut_and_every_changed_byte_is_refused() {
        let file = sample();
        assert_eq!(Backup::read(&file[..]).unwrap().records(), 2);
        for end in 1..file.len() - 1 {
            assert!(refusal(&file[..end]).contains("cut short"), "{end}: {}", refusal(&file[..end]));
        }
        for (position, bit) in (0..file.len() - 1).flat_map(|position| (0..8).map(move |bit| (position, bit))) {
            let mut damaged = file.clone();
            damaged[position] ^= 1 << bit;
            assert!(Backup::read(&damaged[..]).is_err(), "bit {bit} of byte {position}");
        }
    }

    #[test]
    fn a_file_that_passed_through_an_editor_still_reads() {
        let text = String::from_utf8(sample()).unwrap();
        for same in
            [text.replace('\n', "\r\n"), format!("\u{feff}{text}"), text.trim().to_owned(), text.clone() + "\n\n"]
        {
            assert_eq!(Backup::read(same.as_bytes()).unwrap().id, Backup::read(text.as_bytes()).unwrap().id);
        }
    }

    #[test]
    fn a_refusal_names_its_cause() {
        let text = String::from_utf8(sample()).unwrap();
        for (file, says) in [
            (Vec::new(), "is empty"),
            (b"kind: DesiredLrp\n".to_vec(), "is not a backup"),
            (b"\x1f\x8b\x08\n".to_vec(), "is not a backup"),
            (b"\xff\xfe{\0\n\0".to_vec(), "is not a backup"),
            (text.replacen(r#""trimtab_backup":1"#, r#""trimtab_backup":2"#, 1).into(), "has format 2"),
            (text.repeat(2).into(), "line 5 comes after its end"),
            (text.replace("1.50", "1.51").into(), "does not match its checksum"),
            (written(&[("cell/ash", b"{}"), ("cell/ash", b"{}")]), "line 3 is out of order"),
            (written(&[("volume/a", b"{}")]), r#""volume/a" is none that this release imports"#),
            (written(&[("leader/1f", b"{}")]), "is none that this release imports"),
            (written(&[("cell/ash", br#"{"format":2}"#)]), "cell/ash has format 2, which needs a newer release"),
        ] {
            assert!(refusal(&file).contains(says), "{says}: {}", refusal(&file));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_value_comes_back_byte_for_byte(
            bytes in prop_oneof![any::<Vec<u8>>(), r#" ?\{[ \n\r]?("a" ?: ?(1\.0|"é\\n"|null))?\} ?"#.prop_map(String::into_bytes)],
            buffer in 1_usize..64,
        ) {
            let file = written(&[("desired/web", &bytes)]);
            let backup = Backup::read(std::io::BufReader::with_capacity(buffer, &file[..])).unwrap();
            let sent: ImportStep = serde_json::from_slice(&serde_json::to_vec(&backup.step(Some(0)).unwrap()).unwrap()).unwrap();
            prop_assert_eq!(sent.records[0].bytes(), bytes);
        }
    }
}
