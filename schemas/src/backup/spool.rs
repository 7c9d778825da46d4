//! Puts a backup's values in the order of import, in bounded memory. A large backup goes through temporary files,
//! which have no names, so that nothing is left behind however the process ends.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::sync::{Mutex, PoisonError};

use tempfile::SpooledTempFile;

use super::{STEP_BYTES, StoredValue};
use crate::stored::Key;

/// So much is sorted in memory at a time.
pub(super) const RUN_BYTES: usize = 16 * 1024 * 1024;

type Values<'a> = Box<dyn Iterator<Item = io::Result<StoredValue>> + 'a>;

/// Leases start as late as they can, and a guard key moves after what it stands for. An import may be resumed by a
/// later release, so this order must last.
fn rank(value: &StoredValue) -> (bool, Key) {
    let key = value.key();
    (matches!(key, Key::Domain(_) | Key::Presence(_) | Key::Stop(..) | Key::Guard(..)), key)
}

/// Says how many bytes it wrote.
fn write(file: &mut impl Write, value: &StoredValue) -> io::Result<u64> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line).map(|()| line.len() as u64)
}

fn read<'a>(file: impl io::Read + 'a) -> Values<'a> {
    Box::new(BufReader::new(file).split(b'\n').map(|line| Ok(serde_json::from_slice(&line?)?)))
}

pub(super) struct Sorter {
    run_bytes: usize,
    pending: Vec<StoredValue>,
    pending_bytes: usize,
    /// Each is in order.
    runs: Vec<Values<'static>>,
}

impl Sorter {
    pub(super) fn new(run_bytes: usize) -> Self {
        Self { run_bytes, pending: Vec::new(), pending_bytes: 0, runs: Vec::new() }
    }

    pub(super) fn add(&mut self, value: StoredValue) -> io::Result<()> {
        self.pending_bytes += value.size() + size_of::<StoredValue>();
        self.pending.push(value);
        if self.pending_bytes > self.run_bytes {
            let mut file = BufWriter::new(tempfile::tempfile()?);
            self.take_sorted().try_for_each(|value| write(&mut file, &value).map(drop))?;
            let mut file = file.into_inner()?;
            file.rewind()?;
            self.runs.push(read(file));
        }
        Ok(())
    }

    fn take_sorted(&mut self) -> std::vec::IntoIter<StoredValue> {
        self.pending.sort_by_cached_key(rank);
        self.pending_bytes = 0;
        std::mem::take(&mut self.pending).into_iter()
    }

    /// Merges the runs.
    pub(super) fn finish(mut self) -> io::Result<Spool> {
        let last = self.take_sorted().map(Ok);
        self.runs.push(Box::new(last));
        let (mut file, mut marks) = (BufWriter::new(SpooledTempFile::new(self.run_bytes)), vec![(0, 0)]);
        let (mut heads, mut ranks) = (vec![None; self.runs.len()], BinaryHeap::new());
        let (mut emptied, mut count, mut offset) = (0..self.runs.len(), 0, 0);
        loop {
            for run in emptied {
                heads[run] = self.runs[run].next().transpose()?;
                ranks.extend(heads[run].iter().map(|value| Reverse((rank(value), run))));
            }
            let Some(Reverse((_, run))) = ranks.pop() else { break };
            if marks.last().is_some_and(|(_, marked)| offset - marked > STEP_BYTES as u64) {
                marks.push((count, offset));
            }
            offset += heads[run].iter().map(|value| write(&mut file, value)).sum::<io::Result<u64>>()?;
            (emptied, count) = (run..run + 1, count + 1);
        }
        Ok(Spool { file: Mutex::new(file.into_inner()?), marks })
    }
}

/// The values, in order.
pub(super) struct Spool {
    file: Mutex<SpooledTempFile>,
    /// Every so often, how many values and how many bytes lie before a line.
    marks: Vec<(u64, u64)>,
}

impl Spool {
    /// The values from number `first` on: at most `count_max`, and only one more than a step holds.
    pub(super) fn read(&self, first: u64, count_max: usize) -> io::Result<Vec<StoredValue>> {
        let (before, offset) = self.marks[self.marks.partition_point(|(count, _)| *count <= first) - 1];
        let (mut file, mut values, mut bytes) =
            (self.file.lock().unwrap_or_else(PoisonError::into_inner), Vec::new(), 0);
        file.seek(SeekFrom::Start(offset))?;
        for (number, value) in (before..).zip(read(&mut *file)) {
            let value = value?;
            if number >= first {
                bytes += value.size();
                values.push(value);
            }
            if values.len() == count_max || bytes > STEP_BYTES {
                break;
            }
        }
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_any_size_give_the_order_of_one_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values = Vec::from_iter((0..400).map(|number| {
            let key = format!("{}/{}{number}", ["domain", "desired", "cell"][number % 3], ["a", "a-"][number % 2]);
            StoredValue::new(
                &Key::parse(&key),
                format!(r#"{{"a":"{}"}}"#, "x".repeat(random.usize(..12_000))).as_bytes(),
            )
        }));
        let spools = [50_000, 1_000_000, RUN_BYTES].map(|run_bytes| {
            let mut sorter = Sorter::new(run_bytes);
            values.iter().for_each(|value| sorter.add(value.clone()).unwrap());
            sorter.finish().unwrap()
        });
        values.sort_by_key(rank);
        for (spool, first) in spools.iter().flat_map(|spool| [0, 1, 170, 200, 398, 400].map(|first| (spool, first))) {
            let some = spool.read(first as u64, 3).unwrap();
            let expected = values[first..].iter().take(3);
            assert!(
                some.iter().map(|it| (&it.key, it.bytes())).eq(expected.map(|it| (&it.key, it.bytes()))),
                "{first}"
            );
        }
    }
}
