//! Runs an instance's actions one after another, on whichever runtime they are for, and ends what they started.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::timeout;

use super::Shim;
use crate::cell::stage::Stage;
use crate::cell::timer::awake_for;
use crate::{EndCause, Ending};

/// Most of what is killed has gone after this long. If not, the store is told that the instance is ending.
const KILL_WAIT: Duration = Duration::from_millis(100);

/// Plain processes, or containers. Any call but `start` and `release` may be dropped and made again.
pub(super) trait Runtime {
    /// One action.
    type Step;

    async fn start(&mut self, step: &Self::Step, is_last: bool) -> Result<(), Ending>;

    /// Waits for the first process of the step to end.
    async fn until_exit(&mut self);

    /// How the step has ended by itself: as a crash, unless the runtime knows better, with the status or the signal.
    fn exit(&self) -> Ending;

    /// Lets go of a step that has ended.
    async fn release(&mut self);

    /// Whether anything that the instance started still runs.
    fn is_any_left(&mut self) -> bool;

    async fn until_none(&mut self);

    /// Asks everything to stop, and waits until it has.
    async fn terminate(&mut self);

    async fn kill(&mut self);
}

/// The ending of a step that has exited with a status or a signal, some of whose processes may have run out of memory.
pub(super) fn exited(shim: &Shim, exit_status: Option<u8>, signal: Option<u8>, lacked_memory: bool) -> Ending {
    let mut ending = Ending::new(EndCause::Crashed, "");
    (ending.exit_status, ending.signal) = (exit_status, signal);
    let limit = match shim.launch.limits.memory_mb {
        0 => "its machine's memory".to_owned(),
        limit => format!("memory, at its limit of {limit} MB"),
    };
    // A shell, and a container engine, give a process that was killed as 128 and its signal.
    let was_killed = signal == Some(9) || exit_status == Some(128 + 9);
    let how = ending.exit().unwrap_or_default();
    (ending.cause, ending.reason) = match (lacked_memory && exit_status != Some(0), was_killed) {
        (true, true) => (EndCause::OutOfMemory, format!("ran out of {limit}")),
        (true, false) => (EndCause::Crashed, format!("{how}, after one of its processes had run out of {limit}")),
        (false, _) => (EndCause::Crashed, how),
    };
    ending
}

/// Runs the steps until one fails, the last one ends or the instance is to be stopped, and says how they stand.
async fn run_steps<R: Runtime>(runtime: &mut R, shim: &Shim, steps: &[R::Step]) -> Ending {
    for (position, step) in steps.iter().enumerate().take_while(|_| !shim.is_ending()) {
        let is_last = position + 1 == steps.len();
        if let Err(ending) = runtime.start(step, is_last).await {
            return ending;
        }
        if is_last {
            shim.advance(Stage::Started);
        }
        tokio::select! {
            biased;
            () = runtime.until_exit() => {}
            () = shim.until_stopping() => break,
        }
        let Ending { cause, reason, exit_status, .. } = runtime.exit();
        match (cause == EndCause::Crashed && exit_status == Some(0), is_last) {
            (true, true) => return Ending::new(shim.cause_of_clean_end(), reason),
            (false, true) => return Ending::new(cause, reason),
            (false, false) => return Ending::new(cause, format!("actions[{position}] {reason}")),
            (true, false) => runtime.release().await,
        }
    }
    Ending::new(EndCause::StartFailed, "has no actions")
}

/// Returns once nothing of the instance runs.
pub(super) async fn run<R: Runtime>(runtime: &mut R, shim: &Shim, steps: &[R::Step]) -> Ending {
    let ending = run_steps(runtime, shim, steps).await.completed_by(&runtime.exit());
    let is_asked = shim.is_ending();
    // A wrapper script dies of SIGTERM at once, while the server that it started is still shutting down.
    if runtime.is_any_left() && (is_asked || shim.is_signalled.load(Ordering::Relaxed)) {
        shim.condemn(ending.clone());
        tokio::select! {
            () = runtime.until_none() => {}
            () = shim.until_stopping() => {}
        }
        // Whoever signalled the shim has signalled these too, and a second SIGTERM often means "now".
        let stopped = async { if is_asked { runtime.terminate().await } else { runtime.until_none().await } };
        tokio::select! {
            biased;
            () = stopped => {}
            () = awake_for(shim.grace()) => {}
        }
    }
    if timeout(KILL_WAIT, runtime.kill()).await.is_err() {
        shim.advance(Stage::Stopping(ending.clone()));
        runtime.kill().await;
    }
    runtime.release().await;
    ending.completed_by(&runtime.exit())
}
