//! One sandboxed interpreter.

use std::sync::LazyLock;
use std::time::Instant;

use mlua::chunk::ChunkMode;
use mlua::{BorrowedBytes, Function, Lua, LuaOptions, MultiValue, StdLib, Table, Value as LuaValue, VmState};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use trimtab_schemas::check::cut;
use trimtab_schemas::{Error, ErrorCode, Result};

use crate::compile::compiler;
use crate::kube;
use crate::pool::LuaSettings;

/// What positions in a user's script start with.
const SCRIPT: &str = "script";
const SANDBOX: &str = "sandbox";
const MESSAGE_BYTES_MAX: usize = 512;

/// When a call must stop.
#[derive(Clone)]
pub(crate) struct Deadline {
    pub(crate) at: Instant,
    pub(crate) abandoned: CancellationToken,
}

impl Deadline {
    pub(crate) fn has_passed(&self) -> bool {
        Instant::now() >= self.at || self.abandoned.is_cancelled()
    }
}

pub(crate) struct Engine {
    lua: Lua,
    fresh_globals: Function,
    start: Function,
}

/// Copies JSON in. Nulls are left out, so later items of a list move up.
pub(crate) fn to_lua(lua: &Lua, value: &Value) -> mlua::Result<LuaValue> {
    Ok(match value {
        Value::Null => LuaValue::Nil,
        Value::Bool(flag) => LuaValue::Boolean(*flag),
        Value::Number(number) => number.as_f64().map_or(LuaValue::Nil, LuaValue::Number),
        Value::String(text) => LuaValue::String(lua.create_string(text)?),
        Value::Array(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            for (index, item) in (1..).zip(items.iter().filter(|item| !item.is_null())) {
                table.raw_seti(index, to_lua(lua, item)?)?;
            }
            LuaValue::Table(table)
        }
        Value::Object(fields) => {
            let table = lua.create_table_with_capacity(0, fields.len())?;
            for (name, field) in fields {
                match field {
                    Value::Null => {}
                    Value::String(text) => table.raw_set(name.as_str(), text.as_str())?,
                    _ => table.raw_set(name.as_str(), to_lua(lua, field)?)?,
                }
            }
            LuaValue::Table(table)
        }
    })
}

/// The functions that the sandbox needs from Rust.
fn host(lua: &Lua, settings: &LuaSettings) -> mlua::Result<Table> {
    let find = |_: &Lua, (text, wanted, from): (BorrowedBytes, BorrowedBytes, usize)| {
        let rest = text.get(from.saturating_sub(1)..).unwrap_or_default();
        Ok(memchr::memmem::find(rest, &wanted).map(|offset| from + offset))
    };
    let print = |_: &Lua, text: BorrowedBytes| {
        let shown = String::from_utf8_lossy(&text[..text.len().min(MESSAGE_BYTES_MAX)]);
        tracing::info!(text = ?shown, "a script printed");
        Ok(())
    };
    let host = lua.create_table()?;
    host.set("find", lua.create_function(find)?)?;
    host.set("print", lua.create_function(print)?)?;
    host.set("kube", kube::library(lua, settings.copy_priority_class)?)?;
    Ok(host)
}

impl Engine {
    pub(crate) fn new(settings: &LuaSettings) -> Result<Self> {
        static BYTECODE: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
            [include_str!("order.luau"), include_str!("sandbox.luau")]
                .map(|source| compiler().compile(source).expect("the sandbox compiles"))
        });
        let build = || -> mlua::Result<Self> {
            let lua = Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::OS, LuaOptions::new())?;
            // Only the sandbox's own code has these globals, and it never changes them.
            lua.globals().set_safeenv(true);
            let load =
                |part: usize| lua.load(&BYTECODE[part][..]).set_mode(ChunkMode::Binary).set_name(format!("={SANDBOX}"));
            let order: Table = load(0).call(())?;
            let (fresh_globals, start) = load(1).call((order, host(&lua, settings)?))?;
            lua.set_memory_limit(settings.memory_bytes_max)?;
            Ok(Self { lua, fresh_globals, start })
        };
        build().map_err(|error| Error::new(ErrorCode::Internal, format!("cannot make an interpreter: {error}")))
    }

    /// Runs the chunk, then its global `function`.
    pub(crate) fn call(
        &self,
        bytecode: &[u8],
        function: &str,
        arguments: &[Value],
        deadline: &Deadline,
    ) -> Result<MultiValue> {
        let Self { lua, fresh_globals, start } = self;
        let watched = deadline.clone();
        // Every interrupt must fail once the time is up, or a loop round `pcall` would go on.
        lua.set_interrupt(move |_| {
            if watched.has_passed() { Err(mlua::Error::runtime("out of time")) } else { Ok(VmState::Continue) }
        });
        lua.set_app_data(deadline.clone());
        let run = || -> mlua::Result<Result<MultiValue>> {
            let globals: Table = fresh_globals.call(())?;
            let chunk = lua.load(bytecode).set_mode(ChunkMode::Binary).set_name(format!("={SCRIPT}"));
            let chunk = chunk.set_environment(globals.clone()).into_function()?;
            let arguments: MultiValue =
                arguments.iter().map(|argument| to_lua(lua, argument)).collect::<mlua::Result<_>>()?;
            start.call::<()>((chunk, arguments.clone()))?;
            Ok(match globals.raw_get(function)? {
                LuaValue::Function(function) => Ok(function.call(arguments)?),
                LuaValue::Nil => Err(Error::new(
                    ErrorCode::ScriptMissingFunction,
                    format!("the script defines no global function {function}"),
                )),
                other => Err(Error::new(
                    ErrorCode::ScriptNotAFunction,
                    format!("{function} is {}, not a function", crate::from_lua::describe(&other)),
                )),
            })
        };
        run().unwrap_or_else(|error| Err(explain(&error)))
    }

    pub(crate) fn used_memory(&self) -> usize {
        self.lua.used_memory()
    }
}

/// The number in a leading `<chunk>:<line>:`, and what follows.
fn position<'m>(message: &'m str, chunk: &str) -> Option<(u32, &'m str)> {
    let (line, rest) = message.strip_prefix(chunk)?.strip_prefix(':')?.split_once(':')?;
    Some((line.parse().ok()?, rest.trim_start()))
}

fn explain(error: &mlua::Error) -> Error {
    let text = match error {
        mlua::Error::CallbackError { cause, .. } if matches!(**cause, mlua::Error::MemoryError(_)) => {
            return explain(cause);
        }
        mlua::Error::MemoryError(_) => return Error::new(ErrorCode::ScriptOutOfMemory, "the script ran out of memory"),
        mlua::Error::RuntimeError(text) => text.clone(),
        other => other.to_string(),
    };
    let (message, trace) = text.rsplit_once("\nstack traceback:").unwrap_or((&text, ""));
    let message = position(message, SANDBOX).map_or(message, |(_, rest)| rest);
    let innermost = trace.lines().find_map(|frame| position(frame.trim_start(), SCRIPT)).map(|(line, _)| line);
    let (line, message) = position(message, SCRIPT).map_or((innermost, message), |(line, rest)| (Some(line), rest));
    let place = line.map(|line| format!("line {line}: ")).unwrap_or_default();
    Error::new(ErrorCode::ScriptFailed, format!("{place}{}", cut(message, MESSAGE_BYTES_MAX))).with_line(line)
}
