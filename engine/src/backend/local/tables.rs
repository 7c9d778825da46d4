//! The local file's tables, and the reads and writes on them.

use std::collections::BTreeMap;
use std::ops::Bound;

use redb::{Database, ReadableDatabase, ReadableTable, Table, TableDefinition, WriteTransaction};

use crate::backend::{Guard, KeyChange, LeaseId, Page, Range, Update, Value};

/// A value's revision, its lease or 0, and its bytes. Revision 0 stands for no value.
type Row<'a> = (u64, i64, &'a [u8]);
/// A key, with its row before and after a write.
type Step<'a> = (&'a [u8], Row<'a>, Row<'a>);

const ABSENT: Row<'static> = (0, 0, &[]);

const KEYS: TableDefinition<&[u8], Row> = TableDefinition::new("keys");
/// By revision and offset within it.
const HISTORY: TableDefinition<(u64, u32), Step> = TableDefinition::new("history");
/// Each lease's time to live, in milliseconds.
const LEASES: TableDefinition<i64, u64> = TableDefinition::new("leases");
const LEASED_KEYS: TableDefinition<(i64, &[u8]), ()> = TableDefinition::new("leased_keys");
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");

/// The layout of the tables above.
pub(super) const FORMAT: u64 = 1;

/// An update stops at the first revision boundary past this size.
const UPDATE_BYTES: usize = 4 * 1024 * 1024;

type Result<T> = std::result::Result<T, redb::Error>;

fn meta(table: &impl ReadableTable<&'static str, u64>, name: &str) -> Result<u64> {
    Ok(table.get(name)?.map_or(0, |value| value.value()))
}

fn value((revision, lease, bytes): Row<'_>) -> Option<Value> {
    (revision > 0).then(|| Value { bytes: bytes.to_vec(), revision, lease: (lease != 0).then_some(lease) })
}

/// The file's format; 0 if it is new.
pub(super) fn format(db: &Database) -> Result<u64> {
    match db.begin_read()?.open_table(META) {
        Ok(table) => meta(&table, "format"),
        Err(redb::TableError::TableDoesNotExist(_)) => Ok(0),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn create(db: &Database) -> Result<()> {
    write(db, |writer| {
        writer.meta.insert("format", FORMAT)?;
        writer.dirty = true;
        Ok(())
    })
    .map(drop)
}

/// The current revision, and every lease with its time to live in milliseconds.
pub(super) fn state(db: &Database) -> Result<(u64, Vec<(LeaseId, u64)>)> {
    let txn = db.begin_read()?;
    let table = txn.open_table(LEASES)?;
    let leases = table.iter()?.map(|lease| Ok(lease.map(|(id, ttl)| (id.value(), ttl.value()))?));
    Ok((meta(&txn.open_table(META)?, "revision")?, leases.collect::<Result<_>>()?))
}

/// Reads a page, or returns the compaction revision if the one asked for is out of reach.
pub(super) fn range(db: &Database, range: &Range) -> Result<std::result::Result<Page, u64>> {
    let txn = db.begin_read()?;
    let (keys, history, marks) = (txn.open_table(KEYS)?, txn.open_table(HISTORY)?, txn.open_table(META)?);
    let (current, compacted) = (meta(&marks, "revision")?, meta(&marks, "compacted")?);
    let revision = range.revision.unwrap_or(current);
    if !(compacted..=current).contains(&revision) {
        return Ok(Err(compacted));
    }
    let start = range.start.as_slice();

    // A key written since `revision` had the value that the first such write replaced.
    let mut then: BTreeMap<Vec<u8>, Option<Value>> = BTreeMap::new();
    for step in history.range((revision + 1, 0)..)? {
        let (_, step) = step?;
        let (key, before, _) = step.value();
        if (key == start || (key > start && !range.exact)) && !then.contains_key(key) {
            then.insert(key.to_vec(), value(before));
        }
    }
    let end = if range.exact { Bound::Included(start) } else { Bound::Unbounded };
    let mut items: Vec<(Vec<u8>, Value)> = Vec::new();
    for row in keys.range((Bound::Included(start), end))? {
        let (key, row) = row?;
        items.extend(value(row.value()).filter(|now| now.revision <= revision).map(|now| (key.value().to_vec(), now)));
        if items.len() > range.limit {
            break;
        }
    }
    items.extend(then.into_iter().filter_map(|(key, value)| Some((key, value?))));
    items.sort_by(|a, b| a.0.cmp(&b.0));
    let more = items.len() > range.limit;
    items.truncate(range.limit);
    Ok(Ok(Page { revision, items, more }))
}

/// Reads whole revisions after `after`, or returns the compaction revision if they are gone.
pub(super) fn changes(db: &Database, after: u64, with_before: bool) -> Result<std::result::Result<Update, u64>> {
    let txn = db.begin_read()?;
    let (history, marks) = (txn.open_table(HISTORY)?, txn.open_table(META)?);
    let compacted = meta(&marks, "compacted")?;
    if after < compacted {
        return Ok(Err(compacted));
    }
    let mut update = Update { changes: Vec::new(), through: meta(&marks, "revision")?.max(after) };
    let mut bytes = 0;
    for step in history.range((after.saturating_add(1), 0)..)? {
        let (offset, step) = step?;
        let ((revision, offset), (key, before, after)) = (offset.value(), step.value());
        if offset == 0 && bytes > UPDATE_BYTES {
            update.through = revision - 1;
            break;
        }
        bytes += key.len() + before.2.len() + after.2.len();
        let before = with_before.then(|| value(before)).flatten().map(|value| value.bytes);
        update.changes.push(KeyChange { key: key.to_vec(), revision, before, after: value(after) });
    }
    Ok(Ok(update))
}

/// Runs `work` in one transaction, which is on disk before this returns. Gives the revision after it.
pub(super) fn write<T>(db: &Database, work: impl FnOnce(&mut Writer<'_>) -> Result<T>) -> Result<(T, u64)> {
    let txn = db.begin_write()?;
    let mut writer = Writer::open(&txn)?;
    let result = work(&mut writer)?;
    let revision = writer.revision + u64::from(writer.steps > 0);
    let dirty = writer.dirty;
    writer.meta.insert("revision", revision)?;
    drop(writer);
    if dirty {
        txn.commit()?
    } else {
        txn.abort()?
    }
    Ok((result, revision))
}

/// An open write transaction. All its key writes share the next revision.
pub(super) struct Writer<'t> {
    keys: Table<'t, &'static [u8], Row<'static>>,
    history: Table<'t, (u64, u32), Step<'static>>,
    leases: Table<'t, i64, u64>,
    leased_keys: Table<'t, (i64, &'static [u8]), ()>,
    meta: Table<'t, &'static str, u64>,
    revision: u64,
    steps: u32,
    dirty: bool,
}

impl<'t> Writer<'t> {
    fn open(txn: &'t WriteTransaction) -> Result<Self> {
        let marks = txn.open_table(META)?;
        Ok(Self {
            keys: txn.open_table(KEYS)?,
            history: txn.open_table(HISTORY)?,
            leases: txn.open_table(LEASES)?,
            leased_keys: txn.open_table(LEASED_KEYS)?,
            // As on etcd, an empty store is at revision 1.
            revision: meta(&marks, "revision")?.max(1),
            meta: marks,
            steps: 0,
            dirty: false,
        })
    }

    pub(super) fn holds(&self, guards: &[Guard]) -> Result<bool> {
        for guard in guards {
            if !guard.expect.holds(self.keys.get(&guard.key[..])?.map_or(0, |row| row.value().0)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn set(&mut self, key: &[u8], bytes: Option<&[u8]>, lease: Option<LeaseId>) -> Result<()> {
        let revision = self.revision + 1;
        let after = bytes.map(|bytes| (revision, lease.unwrap_or(0), bytes));
        let before = match after {
            Some(row) => self.keys.insert(key, row)?,
            None => self.keys.remove(key)?,
        };
        if before.is_none() && after.is_none() {
            return Ok(());
        }
        let (before, after) = (before.as_ref().map_or(ABSENT, |row| row.value()), after.unwrap_or(ABSENT));
        if before.1 != 0 {
            self.leased_keys.remove((before.1, key))?;
        }
        if after.1 != 0 {
            self.leased_keys.insert((after.1, key), ())?;
        }
        self.history.insert((revision, self.steps), (key, before, after))?;
        self.steps += 1;
        self.dirty = true;
        Ok(())
    }

    pub(super) fn has_lease(&self, lease: LeaseId) -> Result<bool> {
        Ok(self.leases.get(lease)?.is_some())
    }

    pub(super) fn grant(&mut self, ttl_ms: u64) -> Result<LeaseId> {
        let number = meta(&self.meta, "leases_granted")? + 1;
        self.meta.insert("leases_granted", number)?;
        self.leases.insert(number.cast_signed(), ttl_ms)?;
        self.dirty = true;
        Ok(number.cast_signed())
    }

    pub(super) fn revoke(&mut self, lease: LeaseId) -> Result<()> {
        self.dirty |= self.leases.remove(lease)?.is_some();
        let attached = self.leased_keys.range((lease, &[][..])..(lease.saturating_add(1), &[][..]))?;
        let keys: Vec<Vec<u8>> = attached.map(|row| Ok(row?.0.value().1.to_vec())).collect::<Result<_>>()?;
        keys.iter().try_for_each(|key| self.set(key, None, None))
    }

    /// Drops one slice of history up to `revision`, so that writers wait only briefly. Says whether more is left.
    pub(super) fn compact_some(&mut self, revision: u64) -> Result<bool> {
        let revision = revision.min(self.revision);
        if revision > meta(&self.meta, "compacted")? {
            self.meta.insert("compacted", revision)?;
            self.dirty = true;
        }
        for _ in 0..5_000 {
            if self.history.first()?.is_none_or(|(offset, _)| offset.value().0 > revision) {
                return Ok(false);
            }
            self.history.pop_first()?;
            self.dirty = true;
        }
        Ok(true)
    }
}
