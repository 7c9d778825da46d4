//! Judges histories, keeps those that fail, and counts what the rest covered.

use std::collections::BTreeMap;
use std::fmt;

use crate::checks::judge;
use crate::history::{History, Seen};

#[derive(Default)]
pub struct Tally(BTreeMap<String, usize>);

impl Tally {
    pub fn add(&mut self, what: &str, count: usize) {
        *self.0.entry(what.to_owned()).or_default() += count;
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(what, count)| self.add(&what, count));
    }

    /// Counts a history. If it breaks a guarantee, it is saved under `name`.
    pub fn judge(&mut self, name: &str, history: &History) -> Result<(), String> {
        let (calls, seen) = (history.calls.iter(), history.streams.iter().flatten());
        self.add("calls", calls.len());
        self.add("calls in doubt", calls.clone().filter(|call| call.is_in_doubt()).count());
        self.add(
            "calls that had to succeed",
            calls.clone().filter(|call| history.failed_over.iter().any(|spell| spell.contains(&call.began))).count(),
        );
        self.add("acknowledged tokens", calls.filter(|call| call.error.is_none() && call.token().is_some()).count());
        self.add("holds", history.holds.len());
        self.add("revisions", history.changes.chunk_by(|a, b| a.revision == b.revision).count());

        let count = |prefix: &str| {
            history
                .changes
                .iter()
                .filter(|change| change.key.starts_with(prefix.as_bytes()) && change.after.is_some())
                .count()
        };
        self.add("candidacies", count("leader/"));
        self.add("candidacies of the user's controller", count("controller/"));
        self.add("writes of users' typed kinds", count("object/Order") + count("object/Ticket"));
        self.add("events delivered", seen.clone().filter(|seen| matches!(seen, Seen::Event(_))).count());
        self.add("losses signalled", seen.filter(|seen| matches!(seen, Seen::Lost)).count());

        let broken = judge(history);
        if broken.is_empty() {
            return Ok(());
        }
        let path = format!("{}/{name}.txt", env!("CARGO_TARGET_TMPDIR"));
        std::fs::write(&path, in_full(history)).unwrap();
        Err(format!("{}\nThe history is in {path}", broken.join("\n")))
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().filter(|(_, count)| **count > 0).try_for_each(|(what, count)| writeln!(f, "{count:>12}  {what}"))
    }
}

/// A line for each change, call and delivery.
pub fn in_full(history: &History) -> String {
    let text = String::from_utf8_lossy;
    let changes = history.changes.iter().map(|change| {
        let value = change.after.as_ref().map_or("deleted".into(), |value| text(&value.bytes));
        format!("{} {} {value}\n", change.revision, text(&change.key))
    });
    let calls = history.calls.iter().map(|call| format!("{call:?}\n"));
    let streams = history.streams.iter().enumerate().flat_map(|(number, stream)| {
        stream.iter().map(move |seen| match seen {
            Seen::Event(event) => format!("subscriber {number}: {} {}\n", event.cursor, event.kind()),
            other => format!("subscriber {number}: {other:?}\n"),
        })
    });
    changes.chain(calls).chain(streams).collect()
}
