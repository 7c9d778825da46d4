//! The keeper: one copy's parent. It starts the commands, caps their output, and writes down how they ended.
//!
//! Its standard input is the instance's lock file, which the cell locked for it. So the lock is held from
//! before the keeper exists until after it has gone, whatever happens to the cell.

use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use trimtab_schemas::check::quoted;

use super::command::Command;
use super::folder::{self, ENDED, LAUNCH, Launch, STARTED, STOPPING};
use super::logs::CappedLog;
use super::machine;

/// How long output may keep coming after the end, from a process that has left the group.
const OUTPUT_PATIENCE: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The command that runs now. Its process id is its group's too.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Started {
    pub(super) pid: i32,
    /// It is the copy itself, and not a step before it.
    pub(super) is_last: bool,
    /// These tell it from a later process with the same id, where the system says.
    pub(super) boot: Option<String>,
    pub(super) birth: Option<String>,
}

impl Started {
    /// A group that is gone already is fine.
    pub(super) fn signal(&self, signal: Signal) {
        let _ = Pid::from_raw(self.pid).filter(|_| self.pid > 1).map(|group| kill_process_group(group, signal));
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ended {
    /// The last command exited with 0.
    pub(super) is_clean: bool,
    pub(super) how: String,
}

fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exited with status {code}"),
        (_, signal) => format!("was killed by signal {}", signal.unwrap_or_default()),
    }
}

/// Runs one command to its end, and leaves nothing of its group behind.
fn run_one(folder: &Path, command: &Command, is_last: bool, output: &io::PipeWriter) -> io::Result<ExitStatus> {
    let mut builder = std::process::Command::new(&command.path);
    builder.args(&command.args).env_clear().envs(&command.env).process_group(0);
    builder.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    command.dir.as_ref().map(|dir| builder.current_dir(dir));
    let mut child = builder.spawn()?;
    let pid = i32::try_from(child.id()).unwrap_or_default();
    let started = Started { pid, is_last, boot: machine::boot(), birth: machine::birth(pid) };
    // A process that the cell cannot find could never be stopped.
    let noted = folder::write(&folder.join(STARTED), &started).inspect_err(|_| started.signal(Signal::KILL));
    let status = child.wait();
    // A wrapper script dies of SIGTERM at once, while the server that it started is still shutting down.
    let (grace, ended) = (folder::read(&folder.join(STOPPING)).unwrap_or(Duration::ZERO), Instant::now());
    while ended.elapsed() < grace && machine::members(pid).next().is_some() {
        std::thread::sleep(POLL_INTERVAL);
    }
    started.signal(Signal::KILL);
    noted.and(status)
}

fn run_all(folder: &Path, commands: &[Command], output: &io::PipeWriter) -> Ended {
    for (position, command) in commands.iter().enumerate() {
        let is_last = position + 1 == commands.len();
        let place = command.dir.as_deref().map(|dir| format!(" in {}", quoted(dir))).unwrap_or_default();
        let how = match run_one(folder, command, is_last, output) {
            Ok(status) if is_last => return Ended { is_clean: status.success(), how: describe(status) },
            Ok(status) if status.success() => continue,
            Ok(status) => format!("actions[{position}] {}", describe(status)),
            Err(error) => format!("cannot start {:?}{place}: {error}", command.path),
        };
        return Ended { is_clean: false, how };
    }
    Ended { is_clean: false, how: "has no actions".to_owned() }
}

/// The whole life of a keeper, for the instance in `folder`.
pub fn run(folder: &Path) -> io::Result<()> {
    let launch: Launch = folder::read(&folder.join(LAUNCH))?;
    let (mut source, mut output) = io::pipe()?;
    let (copied, until_copied) = mpsc::channel();
    let mut log = CappedLog::new(launch.log, launch.log_bytes);
    std::thread::Builder::new().spawn(move || copied.send(io::copy(&mut source, &mut log)))?;

    writeln!(output, "[trimtab] {} starts", launch.instance.instance_guid)?;
    let ended = run_all(folder, &launch.commands, &output);
    let noted = folder::write(&folder.join(ENDED), &ended);
    writeln!(output, "[trimtab] {}: {}", launch.instance.instance_guid, ended.how)?;
    drop(output);
    let _ = until_copied.recv_timeout(OUTPUT_PATIENCE);
    noted
}
