//! One Nomad agent, as server and client, with its `raw_exec` driver.
//!
//! By default it probes cloud metadata addresses and looks for updates, Consul and Vault. So it runs with those turned
//! off, in a network namespace that has nothing but loopback.

use std::process::{Command, Stdio};

use serde_json::json;
use tempfile::TempDir;

use super::tree::Tree;
use super::{Side, curl, until_up};
use crate::Result;
use crate::needs::{fetch, on_path};
use crate::program::Program;

const FETCH: &str = "scripts/fetch-nomad";
const SETTINGS: &str = r#"
disable_update_check = true
bind_addr = "127.0.0.1"
advertise {
  http = "127.0.0.1"
  rpc = "127.0.0.1"
  serf = "127.0.0.1"
}
server {
  enabled = true
  bootstrap_expect = 1
}
client {
  enabled = true
  network_interface = "lo"
  cpu_total_compute = 1000000
  memory_total_mb = 1000000
  gc_max_allocs = 10000
  options {
    "fingerprint.allowlist" = "arch,cpu,host,memory,network,nomad,signal,storage,cgroup"
    "driver.allowlist" = "raw_exec"
  }
}
consul {
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
plugin "raw_exec" {
  config {
    enabled = true
  }
}
"#;

pub fn check_needs() -> Result<()> {
    ["curl", "ip", "nsenter", "unshare"].into_iter().try_for_each(on_path)?;
    if !rustix::process::geteuid().is_root() {
        return Err("Nomad's client needs root".into());
    }
    fetch(FETCH).map(drop)
}

pub struct Nomad {
    agent: Program,
    _folder: TempDir,
}

impl Nomad {
    pub async fn start() -> Result<Self> {
        let folder = TempDir::new()?;
        let settings = folder.path().join("agent.hcl");
        std::fs::write(&settings, SETTINGS)?;
        let mut command = Command::new("unshare");
        // Its mounts end with it, so that its folder can be deleted.
        command.args([
            "--net",
            "--mount",
            "sh",
            "-c",
            r#"ip link set lo up && exec "$0" agent -config="$1" -data-dir="$2""#,
        ]);
        command.args([fetch(FETCH)?, settings, folder.path().join("data")]).stdout(Stdio::null()).stderr(Stdio::null());
        let nomad = Self { agent: Program(command.spawn()?), _folder: folder };
        let is_ready = |nodes: Vec<u8>| String::from_utf8_lossy(&nodes).contains(r#""Status":"ready""#);
        until_up("Nomad", || nomad.is_confined() && nomad.call("GET", "nodes", "").is_ok_and(is_ready)).await?;
        Ok(nomad)
    }

    /// Until then a call would go to this machine's own loopback, where another Nomad may listen.
    fn is_confined(&self) -> bool {
        let network = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).ok();
        network(&self.agent.0.id().to_string()).is_some_and(|theirs| Some(theirs) != network("self"))
    }

    fn call(&self, method: &str, path: &str, body: &str) -> Result<Vec<u8>> {
        let mut inside = Command::new("nsenter");
        inside.args(["--net", "--target", &self.agent.0.id().to_string(), "curl"]);
        curl(&mut inside, method, &format!("http://127.0.0.1:4646/v1/{path}"), body)
    }
}

impl Side for Nomad {
    fn tree(&self) -> Tree {
        Tree::of([self.agent.0.id()])
    }

    fn start(&self, count: usize) -> Result<()> {
        let task = json!({
            "Name": "sleep", "Driver": "raw_exec", "Config": {"command": "/bin/sleep", "args": ["900"]},
            "Resources": {"CPU": 10, "MemoryMB": 64}, "LogConfig": {"MaxFiles": 2, "MaxFileSizeMB": 5},
        });
        // With its default delay of 15 seconds, replacing would measure only that.
        let restart = json!({"Attempts": 10, "Delay": 1, "Interval": 600_000_000_000_u64, "Mode": "delay"});
        let group = json!({
            "Name": "bench", "Count": count, "RestartPolicy": restart, "EphemeralDisk": {"SizeMB": 20}, "Tasks": [task],
        });
        self.call("PUT", "jobs", &json!({"Job": {"ID": "bench", "TaskGroups": [group]}}).to_string()).map(drop)
    }

    fn stop(&self) -> Result<()> {
        self.call("DELETE", "job/bench", "").map(drop)
    }
}

/// Its helpers outlive the agent, and take a while to go after their tasks.
impl Drop for Nomad {
    fn drop(&mut self) {
        if self.is_confined() && self.stop().is_ok() {
            let mut tree = self.tree();
            for _ in 0..600 {
                if tree.size().is_ok_and(|size| size <= 1) {
                    break;
                }
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
        }
    }
}
