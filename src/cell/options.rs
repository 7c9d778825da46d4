//! What a cell offers, and which program it starts its shims from.

use std::fmt;
use std::path::PathBuf;

use trimtab_schemas::check::{Checks, Validate};

use super::shim;
use crate::{CellRegistration, Error, Result};

/// The program that is each instance's shim: its parent process, which outlives the cell.
#[derive(Clone, Debug)]
pub struct Shims(pub(super) PathBuf);

impl Shims {
    /// This very program. Call it first in `main`, before a runtime or any other thread is started.
    ///
    /// A cell starts the program again for its shims. In that process, this call does the shims' work and never returns.
    pub fn this_program() -> Result<Self> {
        if tokio::runtime::Handle::try_current().is_ok() {
            return Err(Error::invalid(
                "shims",
                "this_program must be called first in main, before a runtime is started",
            ));
        }
        if shim::is_asked_for() {
            std::process::exit(shim::serve().is_err().into());
        }
        // It stays this program even if an upgrade replaces its file.
        Ok(Self("/proc/self/exe".into()))
    }

    /// An installed `trimtab` binary of this release.
    pub fn binary(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let cannot = |error: std::io::Error| Error::invalid("shims", format!("cannot use {}: {error}", path.display()));
        path.canonicalize().map(Self).map_err(cannot)
    }
}

/// The settings of a cell.
#[must_use]
pub struct Options {
    pub(super) registration: CellRegistration,
    pub(super) data_dir: PathBuf,
    pub(super) shims: Shims,
    pub(super) log_bytes: u64,
    pub(super) stop_on_exit: bool,
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("registration", &self.registration).finish_non_exhaustive()
    }
}

impl Options {
    /// A cell that keeps its logs, and the list of what it runs, in `data_dir`.
    ///
    /// A registration with no `host` gets `127.0.0.1`. It offers only the memory and disk that it names.
    pub fn new(mut registration: CellRegistration, data_dir: impl Into<PathBuf>, shims: Shims) -> Self {
        registration.host.get_or_insert_with(|| "127.0.0.1".to_owned());
        Self { registration, data_dir: data_dir.into(), shims, log_bytes: 10 * 1024 * 1024, stop_on_exit: false }
    }

    /// Sets how much output is kept of each index; 10 MiB by default.
    pub fn log_bytes(self, log_bytes: u64) -> Self {
        Self { log_bytes, ..self }
    }

    /// Stops every instance when the cell ends. By default they keep running, and its next start adopts them.
    pub fn stop_on_exit(self, stop_on_exit: bool) -> Self {
        Self { stop_on_exit, ..self }
    }
}

#[doc(hidden)]
impl Validate for Options {
    fn check(&self, checks: &mut Checks) {
        checks.include(&self.registration).name("host", self.registration.host.as_deref().unwrap_or_default());
        checks.require(self.log_bytes > 0, "log_bytes", "must be at least 1");
    }
}
