//! The pool: bounds how many interpreters live, and runs calls off the async threads.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mlua::Value as LuaValue;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use trimtab_schemas::check::{Checks, Validate, nests_deeper_than};
use trimtab_schemas::{Error, ErrorCode, Result, setters};

use crate::compile::Cache;
use crate::engine::{Deadline, Engine};
use crate::from_lua::{DEPTH_MAX, Reader};

const DEADLINE_MAX: Duration = Duration::from_secs(3600);
const RESULTS_MAX: usize = 256;

/// The bounds of a [`LuaPool`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LuaSettings {
    size: usize,
    deadline: Duration,
    pub(crate) memory_bytes_max: usize,
    script_bytes_max: usize,
    pub(crate) copy_priority_class: bool,
}

impl Default for LuaSettings {
    fn default() -> Self {
        Self {
            size: 10,
            deadline: Duration::from_secs(1),
            memory_bytes_max: 32 * 1024 * 1024,
            script_bytes_max: 256 * 1024,
            copy_priority_class: false,
        }
    }
}

impl LuaSettings {
    setters! {
        /// How many interpreters may live; 10 by default. They are made as needed, and further callers wait.
        size: usize => size;
        /// How long one call may run, not counting its wait for an interpreter; 1 second by default.
        deadline: Duration => deadline;
        /// How much memory one interpreter may hold; 32 MiB by default.
        memory_bytes_max: usize => memory_bytes_max;
        /// How long a script may be; 256 KiB by default.
        script_bytes_max: usize => script_bytes_max;
        /// Whether `kube.accuratePodRequirements` copies `priorityClassName`; off by default.
        copy_priority_class: bool => copy_priority_class;
    }
}

impl Validate for LuaSettings {
    fn check(&self, checks: &mut Checks) {
        checks.range("size", self.size as u64, 1..=1024);
        checks.range("memory_bytes_max", self.memory_bytes_max as u64, 1 << 20..=1 << 40);
        checks.range("script_bytes_max", self.script_bytes_max as u64, 1..=1 << 20);
        checks.require(
            !self.deadline.is_zero() && self.deadline <= DEADLINE_MAX,
            "deadline",
            "must be over 0, and at most 1 hour",
        );
    }
}

/// A call of any global function of a script, for [`LuaPool::run_script`].
#[derive(Clone, Debug)]
pub struct ScriptCall {
    script: Arc<str>,
    function: String,
    arguments: Vec<Value>,
    results: usize,
    refs: Vec<Value>,
}

impl ScriptCall {
    /// A call with no arguments and one result.
    pub fn new(script: &str, function: impl Into<String>) -> Self {
        Self { script: script.into(), function: function.into(), arguments: Vec::new(), results: 1, refs: Vec::new() }
    }

    setters! {
        /// Sets the arguments. The script gets copies.
        arguments: impl IntoIterator<Item = Value> => arguments.into_iter().collect();
        /// Sets how many results to return, up to 256. Missing ones are null, and further ones are ignored.
        results: usize => results;
        /// Sets the documents that say whether an empty table in a result is `{}` or `[]`. One that none has is dropped.
        refs: impl IntoIterator<Item = Value> => refs.into_iter().collect();
    }
}

struct Shared {
    settings: LuaSettings,
    places: Arc<Semaphore>,
    idle: Mutex<Vec<Engine>>,
    cache: Cache,
}

/// Sandboxed Lua interpreters that run Karmada's scripts as Karmada does. Clones share them.
///
/// Calls need a tokio runtime, and run on its blocking threads. Dropping a call's future stops its script.
#[derive(Clone)]
pub struct LuaPool {
    shared: Arc<Shared>,
    deadline: Duration,
    on_callers_thread: bool,
}

impl Default for LuaPool {
    fn default() -> Self {
        Self::with(LuaSettings::default())
    }
}

impl fmt::Debug for LuaPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LuaPool").field("settings", &self.shared.settings).finish_non_exhaustive()
    }
}

/// What a function returned, still in its interpreter.
pub(crate) struct Returned<'a> {
    values: &'a [LuaValue],
    pub(crate) arguments: &'a [Value],
    pub(crate) deadline: &'a Deadline,
}

impl Returned<'_> {
    pub(crate) fn value(&self, position: usize) -> &LuaValue {
        self.values.get(position).unwrap_or(&LuaValue::Nil)
    }
}

impl LuaPool {
    /// A pool with these bounds. No interpreter is made yet.
    pub fn new(settings: LuaSettings) -> Result<Self> {
        settings.validate().map(|()| Self::with(settings))
    }

    fn with(settings: LuaSettings) -> Self {
        let (places, deadline) = (Arc::new(Semaphore::new(settings.size)), settings.deadline);
        Self {
            shared: Arc::new(Shared { settings, places, idle: Mutex::default(), cache: Cache::default() }),
            deadline,
            on_callers_thread: false,
        }
    }

    /// The same pool, for calls with another deadline.
    #[must_use]
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline: deadline.min(DEADLINE_MAX), ..self.clone() }
    }

    /// For a simulation, which must have only one thread.
    #[doc(hidden)]
    #[must_use]
    pub fn on_callers_thread(self) -> Self {
        Self { on_callers_thread: true, ..self }
    }

    #[doc(hidden)]
    pub fn size(&self) -> usize {
        self.shared.settings.size
    }

    /// How many interpreters are idle, and the bytes that they hold.
    #[doc(hidden)]
    pub fn idle(&self) -> (usize, usize) {
        let idle = self.shared.idle.lock();
        (idle.len(), idle.iter().map(Engine::used_memory).sum())
    }

    /// Compiles a script without running it.
    pub async fn check(&self, script: &str) -> Result<()> {
        let script = Arc::from(script);
        self.in_turn(move |shared, _| shared.cache.bytecode(&script, shared.settings.script_bytes_max).map(drop)).await
    }

    /// Runs a script, calls one of its global functions, and returns exactly as many results as were asked for.
    pub async fn run_script(&self, call: ScriptCall) -> Result<Vec<Value>> {
        let ScriptCall { script, function, arguments, results, refs } = call;
        Checks::default()
            .range("results", results as u64, 0..=RESULTS_MAX as u64)
            .count("arguments", arguments.len(), RESULTS_MAX)
            .finish()?;
        check_depth("refs", &refs)?;
        let read = move |returned: &Returned<'_>| {
            let mut reader = Reader::new(&refs, returned.arguments.iter().chain(&refs).collect(), returned.deadline);
            let name =
                |position: usize| if position == 0 { "result".to_owned() } else { format!("result {}", position + 1) };
            (0..results)
                .map(|position| reader.read(returned.value(position)).map_err(|fault| fault.in_result(&name(position))))
                .collect()
        };
        self.call(script, function.clone(), arguments, read).await.map_err(|error| error.in_operation(&function))
    }

    /// Runs `work` on a blocking thread once a place is free. The place is held until it returns.
    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared, CancellationToken) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (shared, abandoned) = (self.shared.clone(), CancellationToken::new());
        let place = shared.places.clone().acquire_owned().await;
        if self.on_callers_thread {
            return work(&shared, abandoned);
        }
        let _stop_if_dropped = abandoned.clone().drop_guard();
        let running = tokio::task::spawn_blocking(move || {
            let _place = place;
            work(&shared, abandoned)
        });
        running
            .await
            .unwrap_or_else(|error| Err(Error::new(ErrorCode::Internal, format!("the interpreter was lost: {error}"))))
    }

    /// One deadline covers the chunk, the call, and the conversions both ways.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        script: Arc<str>,
        function: String,
        arguments: Vec<Value>,
        read: impl FnOnce(&Returned<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        check_depth("arguments", &arguments)?;
        let allowed = self.deadline;
        self.in_turn(move |shared, abandoned| {
            let bytecode = shared.cache.bytecode(&script, shared.settings.script_bytes_max)?;
            let idle = shared.idle.lock().pop();
            let engine = idle.map_or_else(|| Engine::new(&shared.settings), Ok)?;
            let deadline = Deadline { at: Instant::now() + allowed, abandoned };
            let result = engine.call(&bytecode, &function, &arguments, &deadline).and_then(|values| {
                read(&Returned { values: &values.into_vec(), arguments: &arguments, deadline: &deadline })
            });
            if deadline.has_passed() {
                return Err(Error::new(ErrorCode::ScriptTimeout, format!("the script did not finish in {allowed:?}")));
            }
            // Luau does not collect before it refuses memory, so one call's garbage would count against the next.
            let is_spent = engine.used_memory() > shared.settings.memory_bytes_max / 4
                || result.as_ref().is_err_and(|error| error.code() == ErrorCode::ScriptOutOfMemory);
            if !is_spent {
                shared.idle.lock().push(engine);
            }
            result
        })
        .await
    }
}

fn check_depth(field: &str, values: &[Value]) -> Result<()> {
    let sound = !values.iter().any(|value| nests_deeper_than(value, DEPTH_MAX));
    if sound { Ok(()) } else { Err(Error::invalid(field, format!("must nest at most {DEPTH_MAX} levels deep"))) }
}
