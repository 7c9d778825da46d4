//! Compiles scripts, once for each text.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use mlua::chunk::Compiler;
use trimtab_schemas::check::cut;
use trimtab_schemas::{Error, ErrorCode, Result, text};

use crate::rewrite::{with_marked_tables, with_plain_tables};
use crate::tokens::tokens;

const CACHED_SCRIPTS_MAX: usize = 256;

/// Level 2 would fold calls of built-ins, which a script may have replaced.
pub(crate) fn compiler() -> Compiler {
    Compiler::new().set_optimization_level(1).set_debug_level(1)
}

fn refused(line: Option<u32>, cause: &str) -> Error {
    let place = line.map(|line| format!("line {line}: ")).unwrap_or_default();
    Error::new(ErrorCode::ScriptSyntax, format!("{place}{}", cut(cause, 512))).with_line(line)
}

fn line_at(source: &str, offset: usize) -> Option<u32> {
    u32::try_from(source[..offset].matches('\n').count() + 1).ok()
}

fn explain(source: &str, error: &mlua::Error) -> Error {
    let message =
        if let mlua::Error::SyntaxError { message, .. } = error { message.clone() } else { error.to_string() };
    let placed = message.split_once(": ").and_then(|(line, cause)| Some((line.parse::<u32>().ok()?, cause)));
    let tokens = tokens(source);
    let jump = tokens
        .windows(2)
        .find(|pair| (pair[0].text == "goto" && pair[1].is_name()) || [pair[0].text, pair[1].text] == [":", ":"]);
    match (jump.and_then(|pair| line_at(source, pair[0].start)), placed) {
        (Some(jump), placed) if placed.is_none_or(|(line, _)| jump <= line) => {
            refused(Some(jump), "goto and its labels are not supported; use a flag, or return from a function")
        }
        (_, Some((line, cause))) => refused(Some(line), cause),
        (_, None) => refused(None, &message),
    }
}

/// Only source text is taken, so no script can be bytecode.
fn compile(source: &str, bytes_max: usize) -> Result<Vec<u8>> {
    if source.len() > bytes_max {
        return Err(refused(None, &format!("the script is {} bytes long; the limit is {bytes_max}", source.len())));
    }
    // The compiler would take it for the end of the script.
    if let Some(offset) = source.find('\0') {
        return Err(refused(line_at(source, offset), "a NUL byte must be written \\0"));
    }
    // A script that was pasted from a file may start with that file's byte order mark.
    let source = &*text::decode(source.as_bytes()).unwrap_or(source.into());
    let attempt = |text: &str| compiler().compile(text).map_err(|error| explain(source, &error));
    // As it stands first, so that errors are in the author's terms and the wrapping cannot be closed early.
    attempt(source)?;
    match with_marked_tables(source).map(|marked| attempt(&marked)) {
        Some(Ok(bytecode)) => Ok(bytecode),
        _ => attempt(&with_plain_tables(source).unwrap_or_default()),
    }
}

/// Bytecode by source, with when it was last used.
#[derive(Default)]
pub(crate) struct Cache {
    scripts: DashMap<Arc<str>, (Arc<[u8]>, u64)>,
    uses: AtomicU64,
}

impl Cache {
    pub(crate) fn bytecode(&self, source: &Arc<str>, bytes_max: usize) -> Result<Arc<[u8]>> {
        let now = self.uses.fetch_add(1, Ordering::Relaxed);
        if let Some(mut known) = self.scripts.get_mut(source) {
            known.1 = now;
            return Ok(known.0.clone());
        }
        let bytecode: Arc<[u8]> = compile(source, bytes_max)?.into();
        self.scripts.insert(source.clone(), (bytecode.clone(), now));
        while self.scripts.len() > CACHED_SCRIPTS_MAX {
            let oldest = self.scripts.iter().map(|entry| (entry.1, entry.key().clone())).min_by_key(|(used, _)| *used);
            oldest.and_then(|(_, source)| self.scripts.remove(&source));
        }
        Ok(bytecode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_in_use_is_compiled_once_and_the_cache_is_bounded() {
        let cache = Cache::default();
        let get = |source: String| cache.bytecode(&source.into(), 100).unwrap();
        let first = get("x = 0".into());
        for number in 1..1000 {
            get(format!("x = {number}"));
            assert!(Arc::ptr_eq(&first, &get("x = 0".into())));
        }
        assert_eq!(cache.scripts.len(), CACHED_SCRIPTS_MAX);
    }
}
