//! Everything that the command line prints goes through here, so that users' text cannot steer a terminal.

use std::io::{ErrorKind, Write};

use serde::Serialize;
use trimtab::describe::layout::printable;

use super::arguments::Format;
use super::failure::{Exit, Failure, Outcome};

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
    pub(super) fn show<T: Serialize, S: ToString>(self, value: &T, for_people: impl FnOnce(&T) -> S) -> Outcome {
        print(&match self {
            Self::Table => for_people(value).to_string(),
            Self::Json => json(value)?,
            Self::Yaml => yaml(value)?,
        })
    }
}
