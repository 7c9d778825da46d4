//! The cell's hold on one keeper and what it runs, whether it started that or found it.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

use super::folder::{self, ENDED, LAUNCH, LOCK, Launch, STARTED, STOPPING};
use super::keeper::{Ended, Started};
use super::machine;

/// How often the cell looks at what cannot wake it.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Process {
    folder: PathBuf,
    /// None if an earlier run of the cell started it.
    keeper: Option<Child>,
}

fn started(folder: &Path) -> Option<Started> {
    folder::read(&folder.join(STARTED)).ok()
}

/// Whether a group that has lost its keeper is still this instance's, and not a later one with the same id.
fn is_ours(left: &Started, instance_guid: &str) -> bool {
    let is_marked = |pid| machine::has_variable(pid, &format!("TRIMTAB_INSTANCE_GUID={instance_guid}"));
    left.boot.is_some()
        && left.boot == machine::boot()
        && machine::birth(left.pid)
            .map_or_else(|| machine::members(left.pid).any(is_marked), |birth| Some(birth) == left.birth)
}

/// Waits for the copy itself to be started, after any steps before it.
pub(super) async fn until_started(folder: &Path) {
    let mut pause = Duration::from_millis(1);
    while started(folder).is_none_or(|started| !started.is_last) {
        sleep(pause).await;
        pause = POLL_INTERVAL.min(pause * 2);
    }
}

impl Process {
    pub(super) fn start(folder: PathBuf, launch: &Launch) -> io::Result<Self> {
        std::fs::create_dir(&folder)?;
        folder::write(&folder.join(LAUNCH), launch)?;
        let lock = folder::try_lock(&folder.join(LOCK))?.ok_or(io::ErrorKind::AlreadyExists)?;
        let mut keeper = Command::new(machine::own_program()?);
        // In a group of its own, a Ctrl-C that is meant for the cell does not reach it.
        keeper.arg0("trimtab").arg("keep").arg(&folder).env_clear().process_group(0);
        let keeper = keeper.stdin(lock).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { folder, keeper: Some(keeper) })
    }

    pub(super) fn adopt(folder: PathBuf) -> Self {
        Self { folder, keeper: None }
    }

    /// Once this returns, nothing of the copy runs.
    pub(super) async fn wait(&mut self) -> Ended {
        if let Some(keeper) = &mut self.keeper {
            let _ = keeper.wait().await;
        }
        while folder::try_lock(&self.folder.join(LOCK)).is_ok_and(|lock| lock.is_none()) {
            sleep(POLL_INTERVAL).await;
        }
        folder::read(&self.folder.join(ENDED)).unwrap_or_else(|_| {
            let instance = self.folder.file_name().unwrap_or_default().to_string_lossy();
            started(&self.folder).filter(|left| is_ours(left, &instance)).inspect(|left| left.signal(Signal::KILL));
            Ended { is_clean: false, how: "was lost: its keeper was killed, or the machine restarted".to_owned() }
        })
    }

    /// Sends the group SIGTERM, and SIGKILL once `grace` is over.
    pub(super) async fn stop(&mut self, grace: Duration) {
        let (folder, deadline, mut warned) = (self.folder.clone(), Instant::now() + grace, None);
        if let Err(error) = folder::write(&folder.join(STOPPING), &grace) {
            tracing::warn!(%error, "a copy's grace will end when its first process does");
        }
        let signals = async {
            loop {
                match started(&folder) {
                    Some(now) if Instant::now() >= deadline => now.signal(Signal::KILL),
                    Some(now) if warned.as_ref() != Some(&now) => warned.insert(now).signal(Signal::TERM),
                    _ => {}
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        // A keeper that has gone no longer vouches for the id.
        tokio::select! {
            biased;
            _ = self.wait() => {}
            () = signals => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;

    use super::*;

    #[test]
    fn a_group_with_no_leader_is_ours_only_if_it_has_our_environment() {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", "sleep 20 &"]).env("TRIMTAB_INSTANCE_GUID", "k1").process_group(0).stdout(Stdio::null());
        let mut leader = shell.spawn().unwrap();
        leader.wait().unwrap();
        let left = Started { pid: leader.id() as i32, is_last: true, boot: machine::boot(), birth: None };
        // A process that is between two programs has no environment to read.
        let is_found = (0..500).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            is_ours(&left, "k1")
        });
        let is_anothers = is_ours(&left, "k2");
        left.signal(Signal::KILL);
        assert_eq!((is_found, is_anothers), (true, false));
    }
}
