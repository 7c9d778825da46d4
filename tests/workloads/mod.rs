//! What teams run: containers, limits, state, tasks, secrets, addresses and logs.

mod containers;
mod limits;
mod logs;
mod placement;
mod secrets;
mod stack;
mod task_rules;
mod tasks;
mod templates;

use std::path::PathBuf;
use std::sync::LazyLock;

use trimtab::{CellRegistration, InstanceEnd, Task};

use crate::support::cell::Platform;
use crate::support::daemon::{Ran, run};
use crate::support::{eventually, seconds};

const KEY: &str = "1111111111111111111111111111111111111111111111111111111111111111";

/// The flag that gives a daemon `KEY`.
static WITH_KEY: LazyLock<String> = LazyLock::new(|| {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("secret-{}.key", std::process::id()));
    std::fs::write(&path, KEY).unwrap();
    format!("--secret-key-file {}", path.display())
});

/// A cell that stays present, and can do all that a real one can.
fn able_cell(id: &str) -> CellRegistration {
    use trimtab::Capability::*;
    CellRegistration::new(id, "linux").ttl(seconds(3_600)).capabilities([Containers, Sticky, Tasks, Templates, Users])
}

impl Platform {
    async fn apply(&self, manifest: &str) {
        self.daemon.cli_with("apply -f -", manifest).await.ok();
    }

    /// `trimtab run` with these flags, of a shell script.
    async fn run_script(&self, flags: &str, script: &str) -> Ran {
        run(self.daemon.command(format!("run {flags}").trim()).args(["--", "sh", "-c", script]), "").await
    }

    /// Waits until a command prints `text`, and gives all that it printed.
    async fn until_shown(&self, line: &str, text: &str) -> String {
        let shown = async || Some(self.daemon.cli(line).await.out).filter(|out| out.contains(text));
        eventually(&format!("`{line}` shows {text}"), shown).await
    }

    async fn first_end(&self, guid: &str) -> InstanceEnd {
        eventually(&format!("an instance of {guid} ends"), async || self.ends(guid).await.into_iter().next()).await
    }

    async fn task_when(&self, guid: &str, accept: impl Fn(&Task) -> bool) -> Task {
        eventually(&format!("the task {guid} gets there"), async || {
            self.daemon.client.get_task(guid).await.ok().filter(&accept)
        })
        .await
    }
}
