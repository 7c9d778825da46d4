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

/// UTF-8, or UTF-16 with a byte order mark, as Windows PowerShell writes it. Lines end up ending in LF.
pub(super) fn decode(bytes: &[u8]) -> Result<String, Fault> {
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = units.as_chunks::<2>();
        let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
        text.ok().filter(|_| rest.is_empty()).ok_or_else(|| Fault::of_file("is damaged UTF-16; save it as UTF-8"))
    };
    let text = match bytes {
        [0xff, 0xfe, units @ ..] => utf16(units, u16::from_le_bytes)?,
        [0xfe, 0xff, units @ ..] => utf16(units, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let good = &bytes[..error.utf8_error().valid_up_to()];
            Fault::at(line_after(good), "is not UTF-8; save the file as UTF-8")
        })?,
    };
    // A parser may take a NUL for the end of the file, and drop the rest without a word.
    if let Some(position) = text.find('\0') {
        return Err(Fault::at(line_after(&text.as_bytes()[..position]), "holds a NUL byte; save the file as UTF-8"));
    }
    // Files joined with `cat` have a mark at the start of each part.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n"))
}

/// The number of the line that goes on after `start`.
pub(super) fn line_after(start: &[u8]) -> u64 {
    start.iter().filter(|byte| **byte == b'\n').count() as u64 + 1
}
