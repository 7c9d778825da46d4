//! Finds and ends an instance's processes when they have no shim above them.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::mark::{Mark, Tag};
use super::{PAUSE_MAX, machine};

/// A process's id and birth.
pub(super) type Identity = (i32, u64);

pub(super) struct Process {
    identity: Identity,
    parent: i32,
    pub(super) mark: Option<Mark>,
    /// With no mark, the cell and the instance that its environment names.
    named: Option<(String, Tag)>,
}

fn read_process(pid: i32) -> io::Result<Option<Process>> {
    let Some(stat) = machine::stat(pid)? else { return Ok(None) };
    let mark = machine::about(pid, "limits")?.and_then(|limits| Mark::in_limits(&limits));
    let environment = if mark.is_none() { machine::about(pid, "environ")?.unwrap_or_default() } else { String::new() };
    let variable = |prefix: &str| environment.split('\0').find_map(|setting| setting.strip_prefix(prefix));
    let named = variable("TRIMTAB_CELL_ID=").zip(variable("TRIMTAB_INSTANCE_GUID="));
    let named = named.map(|(cell, instance)| (cell.to_owned(), Tag::of_instance(instance)));
    Ok(Some(Process { identity: (pid, stat.birth), parent: stat.parent, mark, named }))
}

/// Reads every process. Callers that ask at about the same time share one reading.
#[derive(Default)]
pub(super) struct ProcessTable(Mutex<Option<(Instant, Arc<[Process]>)>>);

impl ProcessTable {
    /// A reading that began after this call did.
    pub(super) async fn read(&self) -> io::Result<Arc<[Process]>> {
        let (asked, mut last) = (Instant::now(), self.0.lock().await);
        if let Some((_, processes)) = last.as_ref().filter(|(began, _)| *began > asked) {
            return Ok(processes.clone());
        }
        let read = || machine::pids()?.into_iter().filter_map(|pid| read_process(pid).transpose()).collect();
        let began = Instant::now();
        let processes: io::Result<_> = tokio::task::spawn_blocking(read).await?;
        Ok(last.insert((began, processes?)).1.clone())
    }
}

/// None if the process has gone. Its id may be another's by then, which a pidfd never is.
fn open((pid, birth): Identity) -> io::Result<Option<OwnedFd>> {
    let pidfd = match Pid::from_raw(pid).map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
        None | Some(Err(Errno::SRCH | Errno::INVAL | Errno::NOENT)) => return Ok(None),
        Some(pidfd) => pidfd?,
    };
    Ok(machine::stat(pid)?.filter(|stat| stat.birth == birth).map(|_| pidfd))
}

async fn until_gone(processes: &[Identity]) -> io::Result<()> {
    for process in processes {
        if let Some(pidfd) = open(*process)? {
            // A pidfd becomes readable when its process ends. Nothing is read, so it can stand in for a pipe.
            Receiver::from_owned_fd_unchecked(pidfd)?.readable().await?;
        }
    }
    Ok(())
}

/// The processes of one instance.
pub(super) struct Strays<'a> {
    table: &'a ProcessTable,
    mark: Mark,
    cell_id: &'a str,
    /// Those found so far, which stay the instance's even when their parents have gone.
    known: HashSet<Identity>,
}

impl<'a> Strays<'a> {
    pub(super) fn new(table: &'a ProcessTable, mark: Mark, cell_id: &'a str, leader: Option<Identity>) -> Self {
        Self { table, mark, cell_id, known: leader.into_iter().collect() }
    }

    /// Those that have the instance's mark or environment, and their descendants.
    async fn find_once(&mut self) -> io::Result<Vec<Identity>> {
        let processes = self.table.read().await?;
        let is_ours = |process: &&Process| {
            process.mark == Some(self.mark)
                || process.named.as_ref().is_some_and(|(cell, tag)| cell == self.cell_id && *tag == self.mark.instance)
                || self.known.contains(&process.identity)
        };
        let own_pid = rustix::process::getpid().as_raw_pid();
        let others = || processes.iter().filter(|process| process.identity.0 != own_pid);
        let mut found: HashMap<i32, u64> = others().filter(is_ours).map(|process| process.identity).collect();
        let mut count = 0;
        while std::mem::replace(&mut count, found.len()) < found.len() {
            let children = Vec::from_iter(others().filter(|process| found.contains_key(&process.parent)));
            found.extend(children.into_iter().map(|process| process.identity));
        }
        self.known = found.into_iter().collect();
        // Parents come first. A shell whose child ended before its own signal came would exit without its trap.
        let mut found = Vec::from_iter(self.known.iter().copied());
        found.sort_by_key(|(pid, birth)| (*birth, *pid));
        Ok(found)
    }

    /// One reading can miss a process that forks and exits while it is made.
    async fn find(&mut self) -> io::Result<Vec<Identity>> {
        let found = self.find_once().await?;
        if found.is_empty() { self.find_once().await } else { Ok(found) }
    }

    /// Whether there may be any. An error does not show that there are none.
    pub(super) async fn may_exist(&mut self) -> bool {
        !self.find().await.is_ok_and(|found| found.is_empty())
    }

    /// Sends each SIGTERM, and SIGKILL once `grace` is over. Returns when none is left, whatever errors come first.
    pub(super) async fn end(&mut self, grace: Duration) {
        let mut deadline = None;
        while let Err(error) = self.try_to_end(grace, &mut deadline).await {
            tracing::warn!(%error, "cannot look for an instance's processes; trying again");
            sleep(PAUSE_MAX).await;
        }
    }

    async fn try_to_end(&mut self, grace: Duration, deadline: &mut Option<Instant>) -> io::Result<()> {
        loop {
            let found = self.find().await?;
            if found.is_empty() {
                return Ok(());
            }
            let signals: &[Signal] = match *deadline {
                // A stopped process would not see its SIGTERM.
                None => &[Signal::TERM, Signal::CONT],
                Some(deadline) if Instant::now() < deadline => &[],
                Some(_) => &[Signal::KILL],
            };
            for process in &found {
                // One that we may not signal is waited for all the same.
                open(*process)?.iter().for_each(|pidfd| {
                    signals.iter().for_each(|signal| {
                        let _ = pidfd_send_signal(pidfd, *signal);
                    })
                });
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + grace);
            match signals {
                [Signal::KILL] => until_gone(&found).await?,
                _ => timeout_at(deadline, until_gone(&found)).await.unwrap_or(Ok(()))?,
            }
        }
    }
}
