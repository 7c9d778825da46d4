//! All that is needed to look after an instance with no daemon in reach, and the files beside it. It holds no secret.

use std::path::PathBuf;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::cgroup::{Cgroup, Limits};
use super::folder::{make_private, read, write};
use super::handover::Helper;
use super::inputs::Files;
use super::machine;
use super::mark::Mark;
use super::stage::{Stage, Status};
use crate::{Epoch, HealthCheck, Instance, Liveness, PortMapping, Protocol, Readiness, SdkCall};

pub(super) const LAUNCH: &str = "launch.json";
const STARTED: &str = "started.json";
const STAGE: &str = "stage.json";
const CALL_PREFIX: &str = "call-";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Launch {
    pub(super) instance: Instance,
    pub(super) domain: String,
    /// The store that last listed it.
    pub(super) store: Option<Epoch>,
    pub(super) ports: Vec<PortMapping>,
    pub(super) readiness: Option<Readiness>,
    pub(super) liveness: Option<Box<Liveness>>,
    pub(super) stop_grace_ms: u64,
    pub(super) game: Option<Game>,
    pub(super) log: PathBuf,
    pub(super) log_bytes: u64,
    /// A cell of release 0.1.0 started it. Its parent is that release's keeper, and its launch has none of the rest.
    #[serde(default = "yes")]
    pub(super) has_keeper: bool,
    pub(super) mark: Option<Mark>,
    /// The instance's own folder.
    #[serde(default)]
    pub(super) folder: PathBuf,
    /// The soft limit on open files that the cell had before it raised its own.
    pub(super) files_max: Option<u64>,
    pub(super) boot: Option<String>,
    /// Its cell's `--host`.
    #[serde(default)]
    pub(super) host: String,
    pub(super) task: Option<TaskTerms>,
    #[serde(default)]
    pub(super) limits: Limits,
    /// What holds a plain process to its limits.
    pub(super) cgroup: Option<Cgroup>,
    /// The socket of the engine that runs its containers.
    pub(super) engine: Option<PathBuf>,
    pub(super) files: Option<Box<Files>>,
}

/// What an attempt at a task has besides.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TaskTerms {
    pub(super) timeout_ms: Option<u64>,
}

fn yes() -> bool {
    true
}

/// What a fleet's instance has besides.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Game {
    pub(super) namespace: String,
    pub(super) sdk_port: u16,
    pub(super) health: HealthCheck,
    /// Those of its ports, in order, as far as they are named.
    #[serde(default)]
    pub(super) protocols: Vec<Option<Protocol>>,
    /// What opens the SDK's port in its container.
    pub(super) helper: Option<Helper>,
}

/// The command that runs now. Its process id is its group's too, or 0 for a container.
#[derive(Serialize, Deserialize)]
pub(super) struct Started {
    pub(super) pid: i32,
    /// It is the instance itself, and not a step before it.
    pub(super) is_last: bool,
    /// These tell it from a later process with the same id.
    pub(super) boot: Option<String>,
    pub(super) birth: Option<String>,
    /// The shim's own id, which its name in the process table does not tie to an instance.
    pub(super) shim: Option<u32>,
}

impl Launch {
    /// Whether the cell judges its start. A game server says itself when it is ready.
    pub(super) fn has_checks(&self) -> bool {
        self.game.is_none() && (self.readiness.is_some() || self.liveness.is_some())
    }

    pub(super) fn save(&self) -> io::Result<()> {
        make_private(&self.folder)?;
        write(&self.folder.join(LAUNCH), self)
    }

    /// Writes one of the instance's files, and first its launch if somebody has deleted that.
    fn put(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        if !self.folder.join(LAUNCH).exists() {
            self.save()?;
        }
        write(&self.folder.join(name), value)
    }

    pub(super) fn save_started(&self, pid: i32, is_last: bool) -> io::Result<()> {
        let birth = machine::stat(pid)?.map(|stat| stat.birth.to_string());
        self.put(STARTED, &Started { pid, is_last, boot: self.boot.clone(), birth, shim: Some(std::process::id()) })
    }

    pub(super) fn started(&self) -> Option<Started> {
        read(&self.folder.join(STARTED)).ok().flatten()
    }

    pub(super) fn save_stage(&self, stage: &Stage) -> io::Result<()> {
        self.put(STAGE, stage)
    }

    fn call_name(call: &SdkCall) -> String {
        format!("{CALL_PREFIX}{}.json", call.number)
    }

    pub(super) fn save_call(&self, call: &SdkCall) -> io::Result<()> {
        let name = Self::call_name(call);
        if self.folder.join(&name).exists() { Ok(()) } else { self.put(&name, call) }
    }

    /// A call whose file stays is only sent again, and the store passes over it.
    pub(super) fn forget_call(&self, call: &SdkCall) {
        let _ = fs::remove_file(self.folder.join(Self::call_name(call)));
    }

    /// What the instance's shim has left on disk.
    pub(super) fn saved_status(&self) -> io::Result<Status> {
        let mut calls: Vec<SdkCall> = Vec::new();
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Status::default()),
            entries => entries?,
        };
        for entry in entries {
            let name = entry?.file_name();
            if name.to_str().is_some_and(|name| name.starts_with(CALL_PREFIX) && name.ends_with(".json")) {
                calls.extend(read(&self.folder.join(name))?);
            }
        }
        calls.sort_by_key(|call| call.number);
        Ok(Status { stage: read(&self.folder.join(STAGE))?.unwrap_or_default(), calls })
    }
}
