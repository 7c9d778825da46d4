//! Starts shims by forking one idle process.
//!
//! Executing this binary anew costs about 2 MiB of relocated pages. Forked shims share one copy of those. The cell
//! cannot fork itself, since it has threads and holds its token.

use std::ffi::{CStr, OsStr};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use tokio::process::{Child, Command};

use crate::cell::Shims;

/// The argument that makes a program the process that forks shims.
const COMMAND: &str = "shim";
/// Set in that process's environment. The `trimtab` binary then uses the C library's allocator.
pub const COMPACT_HEAP: &CStr = c"TRIMTAB_COMPACT_HEAP";
/// A request is one byte, with the shim's own socket and perhaps its SDK's.
const REQUEST_SPACE: usize = rustix::cmsg_space!(ScmRights(2));

/// The cell's hold on that process, which ends when the cell does.
pub(in crate::cell) struct Spawner {
    program: Shims,
    running: Mutex<Option<(UnixStream, Child)>>,
}

/// Whether a cell has started this process to fork its shims.
pub(in crate::cell) fn is_asked_for() -> bool {
    std::env::args_os().skip(1).eq([COMMAND]) && std::env::var_os(OsStr::from_bytes(COMPACT_HEAP.to_bytes())).is_some()
}

/// What makes a program that process.
pub(in crate::cell) fn spawner_command(program: &Shims) -> std::process::Command {
    let mut command = std::process::Command::new(&program.0);
    // In a group of its own, a Ctrl-C that is meant for the cell does not reach it.
    command.arg0("trimtab").arg(COMMAND).process_group(0);
    command.env_clear().env(OsStr::from_bytes(COMPACT_HEAP.to_bytes()), "1");
    // Without glibc's cache of freed blocks, those merge and are used again, so a shim dirties fewer pages.
    command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    command
}

fn start(program: &Shims) -> io::Result<(UnixStream, Child)> {
    let ((ours, theirs), mut command) = (UnixStream::pair()?, Command::from(spawner_command(program)));
    Ok((ours, command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
}

pub(in crate::cell) fn send_sockets(socket: &UnixStream, sockets: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); REQUEST_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(sockets));
    Ok(sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).map(drop)?)
}

impl Spawner {
    pub(in crate::cell) fn new(program: Shims) -> Self {
        Self { program, running: Mutex::default() }
    }

    pub(in crate::cell) fn spawn(&self, listener: UnixListener, sdk: Option<TcpListener>) -> io::Result<()> {
        let sockets = Vec::from_iter([listener.as_fd()].into_iter().chain(sdk.as_ref().map(AsFd::as_fd)));
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        match running.as_ref().map(|(socket, _)| send_sockets(socket, &sockets)) {
            Some(Ok(())) => Ok(()),
            _ => send_sockets(&running.insert(start(&self.program)?).0, &sockets),
        }
    }

    /// Kills a process that does not answer. The next start makes another.
    pub(in crate::cell) fn discard(&self) {
        let running = self.running.lock().unwrap_or_else(PoisonError::into_inner).take();
        running.map(|(_, mut child)| child.start_kill());
    }
}

/// The sockets of the next request, or none once the cell has gone. Meanwhile it reaps the shims that end.
fn next_request() -> io::Result<Option<Vec<OwnedFd>>> {
    let cell = rustix::stdio::stdin();
    loop {
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        match poll(&mut [PollFd::new(&cell, PollFlags::IN)], None) {
            Ok(_) => break,
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    receive_sockets(cell)
}

/// None if the sender has gone.
pub(in crate::cell) fn receive_sockets(from: BorrowedFd<'_>) -> io::Result<Option<Vec<OwnedFd>>> {
    let mut space = [MaybeUninit::uninit(); REQUEST_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = recvmsg(from, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let sockets = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(sockets) => Some(sockets),
        _ => None,
    });
    Ok((received.bytes > 0).then(|| sockets.flatten().collect()))
}

/// Forks a shim for each request. This must be the only thread of its process, or forking would not be sound.
pub fn serve() -> io::Result<()> {
    // A shim that died of these would take its instance's output and exit status with it. It inherits the handlers.
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, is_signalled.clone())?;
    }
    // This only has to interrupt `poll`.
    signal_hook::flag::register(SIGCHLD, Arc::default())?;
    // The orphans of a killed shim are reaped here, since a container's first process may reap nothing.
    set_child_subreaper(Some(getpid()))?;
    rustix::thread::set_name(c"trimtab-spawner")?;
    while let Some(sockets) = next_request()? {
        is_signalled.store(false, Ordering::Relaxed);
        let mut sockets = sockets.into_iter();
        // If the fork fails, the sockets close, and that tells the cell.
        if let Some(listener) = sockets.next()
            && let Ok(fork::Fork::Child) = fork::fork()
        {
            // The cell notices that this process has died only if no shim holds its socket.
            rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
            return super::run(listener.into(), sockets.next().map(Into::into), is_signalled);
        }
    }
    Ok(())
}
