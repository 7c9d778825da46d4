//! The built daemon on its local store, as Nomad's agent is on its own, and one cell.

use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::tree::Tree;
use super::{Side, curl, until_up};
use crate::Result;
use crate::process::free_port;
use crate::program::Program;

/// The script of a process, or none for `sleep` itself, and whether it is a fleet.
pub struct Work(Option<&'static str>, bool);

pub const PLAIN: Work = Work(None, false);
/// It has used its SDK, as a real one would have.
pub const GAME: Work = Work(
    Some(
        r#"sdk="curl -sf --noproxy 127.0.0.1 127.0.0.1:$AGONES_SDK_HTTP_PORT"
        $sdk/gameserver && $sdk/ready -d {} && $sdk/health -d {} && exec sleep 900"#,
    ),
    true,
);
/// It leaves its SDK's port in its cell's folder, and the benchmark makes its calls.
pub const SILENT_GAME: Work =
    Work(Some(r#"echo $AGONES_SDK_GRPC_PORT >"$0/port-$TRIMTAB_INDEX"; exec sleep 900"#), true);
/// A wrapper that dies of SIGTERM, around a process that ignores it.
pub const STUBBORN: Work = Work(Some("(trap '' TERM; exec sleep 900); true"), false);

pub struct Ours {
    /// The cell ends first, and its instances with it.
    cell: Program,
    daemon: Program,
    url: String,
    work: Work,
    folder: TempDir,
}

fn cell(url: &str, folder: &TempDir) -> Result<Program> {
    let data_dir = format!("--data-dir={}/cell", folder.path().display());
    Program::start(&["cell", "--id=ash", "--server", url, &data_dir, "--stop-on-exit"])
}

impl Ours {
    pub async fn start(work: Work) -> Result<Self> {
        let (folder, address) = (TempDir::new()?, format!("127.0.0.1:{}", free_port()));
        let data_dir = format!("--data-dir={}/store", folder.path().display());
        let (daemon, url) = (Program::start(&["serve", "--listen", &address, &data_dir])?, format!("http://{address}"));
        let ours = Self { cell: cell(&url, &folder)?, daemon, url, work, folder };
        until_up("the cell", || ours.call("GET", "cells/ash", "").is_ok()).await?;
        Ok(ours)
    }

    fn call(&self, method: &str, path: &str, body: &str) -> Result<()> {
        curl(&mut Command::new("curl"), method, &format!("{}/v1/{path}", self.url), body).map(drop)
    }

    pub fn sdk_port(&self, index: usize) -> Result<u16> {
        Ok(std::fs::read_to_string(self.folder.path().join(format!("port-{index}")))?.trim().parse()?)
    }

    /// Kills the cell, and gives the id of the one that adopts its instances.
    pub fn restart_cell(&mut self) -> Result<u32> {
        self.cell.0.kill()?;
        self.cell.0.wait()?;
        self.cell = cell(&self.url, &self.folder)?;
        Ok(self.cell.0.id())
    }
}

impl Side for Ours {
    fn tree(&self) -> Tree {
        Tree::of([self.daemon.0.id(), self.cell.0.id()])
    }

    fn start(&self, count: usize) -> Result<()> {
        let Work(script, is_fleet) = self.work;
        let run = script.map_or(
            json!({"path": "/bin/sleep", "args": [900]}),
            |it| json!({"path": "sh", "args": ["-c", it, self.folder.path()]}),
        );
        let fleet = is_fleet.then(|| json!({"health": {"period_ms": 600_000}}));
        let lrp = json!({
            "stack": "linux", "instances": count, "actions": [{"run": run}], "stop_grace_ms": 15_000, "game_server": fleet,
        });
        self.call("PUT", "desired-lrps/bench", &lrp.to_string())
    }

    fn stop(&self) -> Result<()> {
        self.call("DELETE", "desired-lrps/bench", "")
    }
}
