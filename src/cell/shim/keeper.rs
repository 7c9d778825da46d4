//! Follows an instance that a cell of release 0.1.0 started.
//!
//! Its parent is that release's *keeper*, which keeps its output, holds the file `lock` for as long as it lives, reads
//! the grace from `stopping.json`, and writes `ended.json`. A keeper lets descendants escape, so they are looked for.

use std::fs::File;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::sleep;

use super::Shim;
use crate::cell::stage::Stage;
use crate::cell::strays::{ProcessTable, Strays};
use crate::cell::{PAUSE_MAX, folder, machine};
use crate::{EndCause, Ending};

#[derive(Deserialize)]
struct Ended {
    /// The last command exited with 0.
    is_clean: bool,
    how: String,
}

/// A keeper says nothing when it starts the last action, so that is looked for while the earlier ones run.
async fn note_start(shim: &Shim) {
    while shim.launch.started().is_none_or(|started| !started.is_last) {
        sleep(PAUSE_MAX).await;
    }
    shim.advance(Stage::Started);
}

fn read_ending(shim: &Shim) -> Ending {
    let Ok(Some(Ended { is_clean, how })) = folder::read(&shim.launch.folder.join("ended.json")) else {
        return Ending::new(EndCause::Lost, "was lost: its shim was killed, or its machine restarted");
    };
    let number = |words: &str| how.split_once(words)?.1.parse().ok();
    let mut ending = Ending::new(if is_clean { shim.cause_of_clean_end() } else { EndCause::Crashed }, &how);
    (ending.exit_status, ending.signal) = (number("exited with status "), number("killed by signal "));
    ending
}

/// Returns once nothing of the instance runs.
pub(super) async fn follow(shim: &Shim) -> Ending {
    let (launch, table) = (&shim.launch, ProcessTable::default());
    let lock = File::open(launch.folder.join("lock"));
    let keeper = tokio::task::spawn_blocking(move || lock?.lock());
    let end_all = async |grace: Duration| {
        let started = launch.started().filter(|started| started.boot == machine::boot());
        let leader = started.and_then(|started| Some((started.pid, started.birth?.parse().ok()?)));
        if let Some(mark) = launch.mark {
            Strays::new(&table, mark, &launch.instance.cell_id, leader).end(grace).await;
        }
    };
    let stop = async {
        tokio::select! {
            () = async { note_start(shim).await; std::future::pending().await } => {}
            () = shim.until_stopping() => {}
        }
        // Without the file, the grace ends when the first process does.
        let _ = folder::write(&launch.folder.join("stopping.json"), &shim.grace());
        // The keeper starts the next action if the one that was signalled exits with 0.
        loop {
            end_all(shim.grace()).await;
            sleep(PAUSE_MAX).await;
        }
    };
    tokio::select! {
        biased;
        _ = keeper => {}
        () = stop => {}
    }
    let ending = read_ending(shim);
    // If the keeper was killed, the instance itself may still run.
    if ending.cause == EndCause::Lost {
        shim.condemn(ending.clone());
        shim.until_stopping().await;
    }
    end_all(if shim.is_ending() { shim.grace() } else { Duration::ZERO }).await;
    ending
}
