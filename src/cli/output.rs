//! Everything that the command line prints goes through here, so that users' text cannot steer a terminal.

use std::io::{ErrorKind, Write};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use tabwriter::TabWriter;
use trimtab::Timestamp;

use super::arguments::Format;
use super::failure::{Exit, Failure, Outcome};

/// Spells out control characters, and those that reorder text. The escapes are valid inside JSON and YAML strings.
pub(super) fn printable(text: &str) -> String {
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

/// Prints whole lines.
pub(super) fn print(text: &str) -> Outcome {
    let lines: String = text.split_terminator('\n').map(|line| printable(line) + "\n").collect();
    write(lines.as_bytes())
}

/// Prints what has no text of users' in it. A reader who has gone, such as `head`, ends the command quietly.
pub(super) fn write(bytes: &[u8]) -> Outcome {
    std::io::stdout().lock().write_all(bytes).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Failure::silent(Exit::Done),
        _ => Failure::new(Exit::Other, format_args!("cannot write the output: {error}")),
    })
}

pub(super) fn complain(label: &str, message: &str) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(std::io::stderr(), "{label}: {}", printable(message));
}

/// YAML that means the same after [`print`] has escaped it.
pub(super) fn yaml(value: &impl Serialize) -> Outcome<String> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    let text =
        serde_saphyr::to_string_with_options(value, options).map_err(|error| Failure::new(Exit::Other, error))?;
    // An escape is one only inside double quotes. JSON always has them, and is YAML too.
    if text.split('\n').any(|line| printable(line) != line) { Ok(json(value)? + "\n") } else { Ok(text) }
}

fn json(value: &impl Serialize) -> Outcome<String> {
    serde_json::to_string_pretty(value).map_err(|error| Failure::new(Exit::Other, error))
}

impl Format {
    /// Prints `value` as data, or else what `for_people` makes of it.
    pub(super) fn show<T: Serialize>(self, value: &T, for_people: impl FnOnce(&T) -> String) -> Outcome {
        print(&match self {
            Self::Table => for_people(value),
            Self::Json => json(value)?,
            Self::Yaml => yaml(value)?,
        })
    }
}

/// Aligns rows into columns.
pub(super) fn table<R: IntoIterator<Item = String>>(rows: impl IntoIterator<Item = R>) -> String {
    let mut writer = TabWriter::new(Vec::new()).minwidth(0).padding(2);
    for row in rows {
        let cells: Vec<String> = row.into_iter().map(|cell| printable(&cell)).collect();
        // Writing to memory cannot fail.
        let _ = writeln!(writer, "{}", cells.join("\t"));
    }
    let aligned = writer.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&aligned).lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// A table with a heading.
pub(super) fn titled<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    table([heading.map(str::to_owned)].into_iter().chain(rows))
}

/// Labels beside their values. Empty values are left out.
pub(super) fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> String {
    table(facts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(label, value)| [format!("{label}:"), value]))
}

pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub(super) fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The time since `then`, in its largest sensible unit.
pub(super) fn age(then: Timestamp) -> String {
    match Timestamp::from(SystemTime::now()).since(then).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub(super) fn millis(ms: u64) -> String {
    humantime::format_duration(Duration::from_millis(ms)).to_string()
}
