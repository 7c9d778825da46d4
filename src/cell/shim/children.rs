//! Runs an instance's commands, and ends everything that they started.
//!
//! The shim is a subreaper, so every descendant is either its child or below one. A child's id stays its own until the
//! shim reaps it, so no signal can reach a stranger, and once the shim has no child nothing is left.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::Ordering;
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
use crate::cell::command::Command;
use crate::cell::machine;
use crate::cell::stage::Stage;
use crate::cell::timer::awake_for;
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

struct Children {
    exits: Exits,
    /// The command that runs now, which leads its own group.
    leader: Option<Pid>,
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

impl Children {
    fn start(&mut self, command: &Command, output: &Output) -> io::Result<Pid> {
        self.status = None;
        // Under a very low limit on files, the system calls the failure to copy one an invalid argument.
        let sink = || output.sink.try_clone().map_err(|_| Errno::MFILE);
        let mut builder = std::process::Command::new(&command.path);
        builder.args(&command.args).env_clear().envs(&command.env).process_group(0);
        builder.stdin(Stdio::null()).stdout(sink()?).stderr(sink()?);
        command.dir.as_ref().map(|dir| builder.current_dir(dir));
        Ok(*self.leader.insert(Pid::from_child(&builder.spawn()?)))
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

    async fn until_leader_ends(&mut self) {
        while self.reap() && self.leader.is_some() {
            self.exits.recv().await;
        }
    }

    async fn until_none(&mut self) {
        while self.reap() {
            self.exits.recv().await;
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

    fn with_exit(&self, mut ending: Ending) -> Ending {
        let byte = |number: Option<i32>| number.and_then(|number| u8::try_from(number).ok());
        ending.exit_status = byte(self.status.and_then(WaitStatus::exit_status));
        ending.signal = byte(self.status.and_then(WaitStatus::terminating_signal));
        ending
    }

    /// Runs the commands until one fails, the last one ends or the instance is to be stopped, and says how they stand.
    async fn run_commands(&mut self, shim: &Shim, output: &Output) -> Ending {
        let commands = &shim.launch.commands;
        for (position, command) in commands.iter().enumerate().take_while(|_| !shim.is_ending()) {
            let is_last = position + 1 == commands.len();
            let group = match self.start(command, output) {
                Ok(leader) => leader,
                Err(error) => return failure(command, &error),
            };
            // The file is for operators. The cell finds the process without it.
            let _ = shim.launch.save_started(group.as_raw_pid(), is_last);
            if is_last {
                shim.advance(Stage::Started);
            }
            tokio::select! {
                biased;
                () = self.until_leader_ends() => {}
                () = shim.until_stopping() => break,
            }
            let ended = self.with_exit(Ending::new(EndCause::Crashed, ""));
            let how = ended.exit().unwrap_or_default();
            match (ended.exit_status == Some(0), is_last) {
                (true, true) => return Ending::new(shim.cause_of_clean_end(), how),
                (false, true) => return Ending::new(EndCause::Crashed, how),
                (false, false) => return Ending::new(EndCause::Crashed, format!("actions[{position}] {how}")),
                // A step leaves nothing of its group. What it has detached may serve the next, until the instance ends.
                (true, false) if self.reap() => drop(kill_process_group(group, Signal::KILL)),
                (true, false) => {}
            }
        }
        Ending::new(EndCause::StartFailed, "has no actions")
    }

    async fn run(&mut self, shim: &Shim, output: &Output) -> Ending {
        let ending = self.run_commands(shim, output).await;
        let ending = self.with_exit(ending);
        let is_asked = shim.is_ending();
        // A wrapper script dies of SIGTERM at once, while the server that it started is still shutting down.
        if self.reap() && (is_asked || shim.is_signalled.load(Ordering::Relaxed)) {
            shim.condemn(ending.clone());
            tokio::select! {
                () = self.until_none() => {}
                () = shim.until_stopping() => {}
            }
            // Whoever signalled the shim has signalled these too, and a second SIGTERM often means "now".
            let stopped = async { if is_asked { self.terminate().await } else { self.until_none().await } };
            tokio::select! {
                biased;
                () = stopped => {}
                () = awake_for(shim.grace()) => {}
            }
        }
        if timeout(SEARCH_DELAY, self.kill()).await.is_err() {
            shim.advance(Stage::Stopping(ending.clone()));
            self.kill().await;
        }
        self.with_exit(ending)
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
pub(super) async fn run(shim: &Shim) -> Ending {
    let (exits, output) = match Exits::listen().and_then(|exits| Ok((exits, Output::open()?))) {
        Ok(both) => both,
        Err(error) => return Ending::new(EndCause::CellFault, format!("it cannot start a shim: {error}")),
    };
    shim.log.borrow_mut().say(&format!("{} starts", shim.launch.instance.instance_guid));
    let mut children = Children { exits, leader: None, status: None };
    let ending = tokio::select! {
        ending = children.run(shim, &output) => ending,
        never = output.copy(shim) => match never {},
    };
    output.drain(shim);
    ending
}
