//! What a cell offers, and which program it starts its shims from.

use std::fmt;
use std::path::PathBuf;

use trimtab_schemas::check::{Checks, Validate};

use super::{handover, shim};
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
        handover::hand_over_if_asked();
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
    pub(super) enforce_limits: bool,
    pub(super) deny_root: bool,
    pub(super) container_socket: Option<PathBuf>,
    pub(super) allowed_mounts: Vec<PathBuf>,
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("registration", &self.registration).finish_non_exhaustive()
    }
}

impl Options {
    /// A cell that keeps its logs, and the list of what it runs, in `data_dir`.
    ///
    /// A registration with no `host` gets `127.0.0.1`. It offers only the memory, disk and CPU that it names.
    pub fn new(mut registration: CellRegistration, data_dir: impl Into<PathBuf>, shims: Shims) -> Self {
        registration.host.get_or_insert_with(|| "127.0.0.1".to_owned());
        Self {
            registration,
            data_dir: data_dir.into(),
            shims,
            log_bytes: 10 * 1024 * 1024,
            stop_on_exit: false,
            enforce_limits: false,
            deny_root: false,
            container_socket: None,
            allowed_mounts: Vec::new(),
        }
    }

    /// Sets how much output is kept of each index; 10 MiB by default.
    pub fn log_bytes(self, log_bytes: u64) -> Self {
        Self { log_bytes, ..self }
    }

    /// Stops every instance when the cell ends. By default they keep running, and its next start adopts them.
    pub fn stop_on_exit(self, stop_on_exit: bool) -> Self {
        Self { stop_on_exit, ..self }
    }

    /// Holds plain processes to their memory and CPU with cgroups. A cell that is root can then run them as a `user`.
    pub fn enforce_limits(self, enforce_limits: bool) -> Self {
        Self { enforce_limits, ..self }
    }

    /// Refuses the plain processes that would run as root.
    pub fn deny_root(self, deny_root: bool) -> Self {
        Self { deny_root, ..self }
    }

    /// Runs containers on the Docker or Podman engine at this socket, whenever that answers. By default it runs none.
    pub fn container_socket(self, path: impl Into<PathBuf>) -> Self {
        Self { container_socket: Some(path.into()), ..self }
    }

    /// Lets containers mount this absolute path, and what is below it. By default they may mount none of the host's.
    pub fn allow_mount(mut self, path: impl Into<PathBuf>) -> Self {
        self.allowed_mounts.push(path.into());
        self
    }
}

#[doc(hidden)]
impl Validate for Options {
    fn check(&self, checks: &mut Checks) {
        checks.include(&self.registration).name("host", self.registration.host.as_deref().unwrap_or_default());
        checks.require(self.log_bytes > 0, "log_bytes", "must be at least 1");
        checks.require(
            self.allowed_mounts.iter().all(|path| path.is_absolute()),
            "allow_mount",
            "must be an absolute path",
        );
    }
}
