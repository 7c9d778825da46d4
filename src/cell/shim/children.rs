//! The runtime for plain processes.
//!
//! The shim is a subreaper, so every descendant is either its child or below one. A child's id stays its own until the
//! shim reaps it, so no signal can reach a stranger, and once the shim has no child nothing is left.

use std::collections::HashSet;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, getpgid, getpid, kill_process, kill_process_group,
    wait, waitid,
};
use signal_hook::consts::SIGCHLD;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::time::timeout;
use trimtab_schemas::check::quoted;

use super::Shim;
use super::output::Output;
use super::runtime::{self, Runtime, exited};
use crate::cell::cgroup::Cgroup;
use crate::cell::machine;
use crate::cell::start::cell_fault;
use crate::cell::work::Command;
use crate::{EndCause, Ending};

/// Finding children takes a look at every process on the machine. Most instances have gone by this long after a signal.
const SEARCH_DELAY: Duration = Duration::from_millis(100);
/// How often the search is made again while SIGKILL has not ended everything.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);

/// Wakes on SIGCHLD. Tokio's own listener would cost every shim a table of all the signals.
struct Exits(UnixStream);

impl Exits {
    fn listen() -> io::Result<Self> {
        let (ours, handlers) = UnixStream::pair()?;
        signal_hook::low_level::pipe::register(SIGCHLD, handlers.into_std()?)?;
        Ok(Self(ours))
    }

    async fn recv(&mut self) {
        // The handler keeps its end open for ever, so this cannot fail.
        let _ = self.0.read(&mut [0; 64]).await;
    }
}

struct Children<'s> {
    shim: &'s Shim,
    output: &'s Output,
    exits: Exits,
    /// The command that runs now, which leads its own group.
    leader: Option<Pid>,
    /// The group of the last command.
    group: Option<Pid>,
    /// How the last command ended.
    status: Option<WaitStatus>,
}

fn own_children() -> impl Iterator<Item = Pid> {
    let only_look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let all = machine::pids().unwrap_or_default().into_iter().filter_map(Pid::from_raw);
    all.filter(move |pid| waitid(WaitId::Pid(*pid), only_look).is_ok())
}

/// A process that has gone already is fine. A stopped one would not see its SIGTERM, so it is continued too.
fn send(signal: Signal, kill: impl Fn(Signal) -> rustix::io::Result<()>) {
    let _ = kill(signal).and_then(|()| kill(Signal::CONT));
}

/// Spawns a command that is in a cgroup from its first instruction. The shim has one thread, so it may fork.
fn spawn_in(cgroup: &Cgroup, command: &mut std::process::Command) -> io::Result<Pid> {
    let (mut errors, mut childs_end) = io::pipe()?;
    let fork::Fork::Parent(child) = fork::fork()? else {
        let error = cgroup.join().err().unwrap_or_else(|| command.exec());
        let _ = write!(childs_end, "{}", error.raw_os_error().map_or(error.to_string(), |number| number.to_string()));
        std::process::exit(127)
    };
    // The pipe closes with nothing in it once the child has become the command.
    let (mut error, ()) = (String::new(), drop(childs_end));
    errors.read_to_string(&mut error)?;
    match Pid::from_raw(child).filter(|_| error.is_empty()) {
        Some(child) => Ok(child),
        None => Err(error.parse().map_or_else(|_| io::Error::other(error.clone()), io::Error::from_raw_os_error)),
    }
}

impl Children<'_> {
    fn spawn(&self, command: &Command) -> io::Result<Pid> {
        // Under a very low limit on files, the system calls the failure to copy one an invalid argument.
        let sink = || self.output.sink.try_clone().map_err(|_| Errno::MFILE);
        let mut builder = std::process::Command::new(&command.path);
        builder.args(&command.args).env_clear().envs(&command.env).process_group(0);
        builder.stdin(Stdio::null()).stdout(sink()?).stderr(sink()?);
        command.dir.as_ref().map(|dir| builder.current_dir(dir));
        if let Some(user) = &command.user {
            builder.uid(user.uid).gid(user.gid);
            // So that it can open /dev/stdout.
            std::os::unix::fs::fchown(&self.output.sink, Some(user.uid), None)?;
        }
        if command.denies_root {
            // The shim's children inherit this.
            rustix::thread::set_no_new_privs(true)?;
        }
        match &self.shim.launch.cgroup {
            Some(cgroup) => spawn_in(cgroup, &mut builder),
            None => Ok(Pid::from_child(&builder.spawn()?)),
        }
    }

    /// Reaps the children that have ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if self.leader == Some(pid) => {
                    (self.leader, self.status) = (None, Some(status))
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_no_child) => return false,
            }
        }
    }

    /// Signals each child's group, or the child alone if it has joined the shim's. Those in `done` are passed over.
    fn signal_all(signal: Signal, done: &mut HashSet<Pid>) {
        for child in own_children() {
            match getpgid(Some(child)).ok().filter(|group| *group != getpid()) {
                Some(group) if done.insert(group) => send(signal, |signal| kill_process_group(group, signal)),
                None if done.insert(child) => send(signal, |signal| kill_process(child, signal)),
                _ => {}
            }
        }
    }
}

impl Runtime for Children<'_> {
    type Step = Command;

    async fn start(&mut self, command: &Command, is_last: bool) -> Result<(), Ending> {
        self.status = None;
        let leader = self.spawn(command).map_err(|error| failure(command, &error))?;
        (self.leader, self.group) = (Some(leader), Some(leader));
        // The file is for operators. The cell finds the process without it.
        let _ = self.shim.launch.save_started(leader.as_raw_pid(), is_last);
        Ok(())
    }

    async fn until_exit(&mut self) {
        while self.reap() && self.leader.is_some() {
            self.exits.recv().await;
        }
    }

    fn exit(&self) -> Ending {
        let byte = |number: fn(WaitStatus) -> Option<i32>| u8::try_from(number(self.status?)?).ok();
        let lacked_memory = self.shim.launch.cgroup.as_ref().is_some_and(Cgroup::has_run_out_of_memory);
        exited(self.shim, byte(WaitStatus::exit_status), byte(WaitStatus::terminating_signal), lacked_memory)
    }

    /// A step leaves nothing of its group. What it has detached may serve the next, until the instance ends.
    async fn release(&mut self) {
        if let Some(group) = self.group.take().filter(|_| self.reap()) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }

    fn is_any_left(&mut self) -> bool {
        self.reap()
    }

    async fn until_none(&mut self) {
        while self.reap() {
            self.exits.recv().await;
        }
    }

    /// Sends SIGTERM once to each group, as it comes to have a child of the shim. Returns when nothing is left.
    async fn terminate(&mut self) {
        let mut done = HashSet::from_iter(self.leader);
        self.leader.inspect(|group| send(Signal::TERM, |signal| kill_process_group(*group, signal)));
        while timeout(SEARCH_DELAY, self.until_none()).await.is_err() {
            Self::signal_all(Signal::TERM, &mut done);
            self.exits.recv().await;
        }
    }

    /// Each round kills the shim's children, which makes theirs its own.
    async fn kill(&mut self) {
        while self.reap() {
            self.leader.inspect(|group| send(Signal::KILL, |signal| kill_process_group(*group, signal)));
            Self::signal_all(Signal::KILL, &mut HashSet::new());
            let _ = timeout(SEARCH_INTERVAL, self.exits.recv()).await;
        }
    }
}

/// The system gives one error for a missing program, folder and interpreter alike.
fn failure(command: &Command, error: &io::Error) -> Ending {
    let dir = Path::new(command.dir.as_deref().unwrap_or("."));
    let cause = match error.kind() {
        ErrorKind::NotFound if !dir.exists() => "that folder does not exist".to_owned(),
        ErrorKind::NotFound if command.path.contains('/') && dir.join(&command.path).exists() => {
            "its interpreter does not exist; if it is a script, check its #! line, and that its lines do not end in CRLF"
                .to_owned()
        }
        _ => error.to_string(),
    };
    let place = command.dir.as_deref().map(|dir| format!(" in {}", quoted(dir))).unwrap_or_default();
    let reason = format!("cannot start {:?}{place}: {cause}", command.path);
    Ending::new(if machine::is_shortage(error) { EndCause::CellFault } else { EndCause::StartFailed }, reason)
}

/// Returns once nothing of the instance runs.
pub(super) async fn run(shim: &Shim, commands: &[Command]) -> Ending {
    let (exits, output) = match Exits::listen().and_then(|exits| Ok((exits, Output::open()?))) {
        Ok(both) => both,
        Err(error) => return cell_fault(format!("it cannot start a shim: {error}")),
    };
    let (launch, mut children) =
        (&shim.launch, Children { shim, output: &output, exits, leader: None, group: None, status: None });
    let ending = match launch.cgroup.iter().try_for_each(|cgroup| cgroup.create(launch.limits)) {
        Ok(()) => tokio::select! {
            ending = runtime::run(&mut children, shim, commands) => ending,
            never = output.copy(shim) => match never {},
        },
        Err(error) => Ending::new(EndCause::StartFailed, format!("cannot be given its limits: {error}")),
    };
    output.drain(shim);
    launch.cgroup.iter().for_each(Cgroup::remove);
    ending
}
