//! Tables and descriptions, which a terminal shows as aligned text and the live page as elements.

use std::fmt;
use std::io::Write;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use tabwriter::TabWriter;

use crate::Timestamp;

/// More would bury the tables above them; `-o json` has them all.
const NOTES_SHOWN_MAX: usize = 20;

/// Rows of text. A table with no heading has a label and its value in each row.
#[derive(Default, Serialize)]
pub struct Table {
    title: Option<&'static str>,
    heading: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
    /// How many rows were left out.
    more: usize,
}

impl Table {
    pub fn under(self, title: &'static str) -> Self {
        Self { title: Some(title), ..self }
    }

    pub fn at_most(mut self, rows: usize) -> Self {
        self.more += self.rows.len().saturating_sub(rows);
        self.rows.truncate(rows);
        self
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut writer = TabWriter::new(Vec::new()).minwidth(0).padding(2);
        let heading = (!self.heading.is_empty()).then(|| self.heading.join("\t"));
        let rows = self.rows.iter().map(|row| Vec::from_iter(row.iter().map(|cell| printable(cell))).join("\t"));
        heading.into_iter().chain(rows).try_for_each(|line| writeln!(writer, "{line}")).map_err(|_| fmt::Error)?;
        let aligned = writer.into_inner().map_err(|_| fmt::Error)?;
        self.title.iter().try_for_each(|title| writeln!(f, "{title}:"))?;
        String::from_utf8_lossy(&aligned).lines().try_for_each(|line| writeln!(f, "{}", line.trim_end()))?;
        if self.more > 0 { writeln!(f, "and {} more", self.more) } else { Ok(()) }
    }
}

/// A record, what belongs to it, and what it waits for.
#[derive(Serialize)]
pub struct Description {
    pub tables: Vec<Table>,
    pub notes: Table,
}

impl Description {
    /// Tables with no rows are left out.
    pub fn new(tables: impl IntoIterator<Item = Table>, notes: &[String]) -> Self {
        let notes = table(notes.iter().map(|note| [note.clone()])).at_most(NOTES_SHOWN_MAX);
        Self { tables: tables.into_iter().filter(|table| !table.rows.is_empty()).collect(), notes }
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.tables.iter().map(Table::to_string)).join("\n"))?;
        if !self.notes.rows.is_empty() {
            f.write_str("\nNotes:\n")?;
        }
        self.notes.to_string().lines().try_for_each(|note| writeln!(f, "  {note}"))
    }
}

/// Spells out control characters, and those that reorder text. The escapes are valid inside JSON and YAML strings.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// A table with no heading.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Table {
    Table { rows: rows.into_iter().map(Vec::from).collect(), ..Table::default() }
}

/// A table with a heading.
pub fn titled<const N: usize>(heading: [&'static str; N], rows: impl IntoIterator<Item = [String; N]>) -> Table {
    Table { heading: heading.into(), ..table(rows) }
}

/// Labels beside their values. Empty values are left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Table {
    table(facts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(label, value)| [format!("{label}:"), value]))
}

pub fn dash_if_empty(text: impl AsRef<str>) -> String {
    or_dash(Some(text.as_ref()).filter(|text| !text.is_empty()))
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The time since `then`, in its largest sensible unit.
pub fn age(then: Timestamp) -> String {
    match Timestamp::from(SystemTime::now()).since(then).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn millis(ms: u64) -> String {
    humantime::format_duration(Duration::from_millis(ms)).to_string()
}
