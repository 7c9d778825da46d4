//! Reads a file as text, however an editor saved it.

use std::io::Read;
use std::path::Path;

const FILE_BYTES_MAX: u64 = 16 * 1024 * 1024;

/// Something wrong with a file.
pub(super) struct Fault {
    pub(super) line: Option<u64>,
    pub(super) cause: String,
}

impl Fault {
    pub(super) fn at(line: u64, cause: impl ToString) -> Self {
        Self { line: Some(line), cause: cause.to_string() }
    }

    pub(super) fn in_file(&self, file: &str) -> String {
        format!("{file}{}: {}", self.line.map(|line| format!(":{line}")).unwrap_or_default(), self.cause)
    }

    pub(super) fn of_file(cause: impl ToString) -> Self {
        Self { line: None, cause: cause.to_string() }
    }
}

fn unreadable(error: std::io::Error) -> Fault {
    Fault::of_file(format!("cannot be read: {error}"))
}

/// `-` is standard input.
pub(super) fn open(path: &Path) -> Result<Box<dyn Read>, Fault> {
    Ok(match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(std::fs::File::open(path).map_err(unreadable)?),
    })
}

pub(super) fn read(path: &Path) -> Result<String, Fault> {
    let mut bytes = Vec::new();
    open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(Fault::of_file(format!("must be at most {FILE_BYTES_MAX} bytes")));
    }
    decode(&bytes)
}

/// The text of a file, with LF at the end of each line.
pub(super) fn decode(bytes: &[u8]) -> Result<String, Fault> {
    let at = |text: &str, bad: char, cause: &str| {
        Fault::at(line_after(text.split(bad).next().unwrap_or_default().as_bytes()), cause)
    };
    let text = trimtab_schemas::text::decode_joined(bytes)
        .map_err(|text| at(&text, char::REPLACEMENT_CHARACTER, "is not UTF-8; save the file as UTF-8"))?;
    // A parser may take a NUL for the end of the file, and drop the rest without a word.
    if text.contains('\0') {
        return Err(at(&text, '\0', "holds a NUL byte; save the file as UTF-8"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The number of the line that goes on after `start`.
pub(super) fn line_after(start: &[u8]) -> u64 {
    start.iter().filter(|byte| **byte == b'\n').count() as u64 + 1
}
