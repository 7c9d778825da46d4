//! What the cells are given to run. Every instance is a witness, which writes down what it does.

use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use trimtab::{
    DesiredLrp, HealthCheck, PortMapping, Readiness, RestartPolicy, ServerTemplate, Task, UpdatePolicy, Value, json,
};

use super::site::Control;
use crate::docker;
use crate::etcd::process::Reaper;

const INSTANCES_EACH: u32 = 6;
const CONTAINERS: u32 = 3;
const GRACE: Duration = Duration::from_millis(700);

pub struct Witnesses {
    /// Where they write.
    pub folder: TempDir,
    /// Names their image, and labels its containers.
    pub mark: String,
    python: String,
    daemon_ports: String,
    _reaper: Reaper,
}

impl Witnesses {
    pub fn new(control: &Control, seed: u64) -> Self {
        let (folder, mark) = (TempDir::new().unwrap(), format!("witness-{}-{seed}", std::process::id()));
        std::fs::write(folder.path().join("witness.sh"), include_str!("witness.sh")).unwrap();
        let _reaper = docker::reaper(&mark);
        docker::import("docker", &mark, &mark);
        // Through a version manager's wrapper, each start would take several processes.
        let python = Command::new("python3").args(["-c", "import sys; print(sys.executable, end='')"]).output();
        let python = String::from_utf8(python.expect("python3").stdout).unwrap();
        Self {
            folder,
            mark,
            python,
            daemon_ports: control.daemon_ports.map(|port| port.to_string()).join(","),
            _reaper,
        }
    }

    fn plain(&self, env: Value) -> Value {
        let witness = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/chaos/cells/witness.py");
        let args = json!(["-IS", witness, self.folder.path(), "$(TRIMTAB_INSTANCE_GUID)", self.daemon_ports]);
        json!({"run": {"path": self.python, "args": args, "env": env}})
    }

    fn container(&self, env: Value) -> Value {
        let command = ["sh", "/witness/witness.sh", "$(TRIMTAB_INSTANCE_GUID)", "$(TRIMTAB_CELL_ID)"];
        let mounts = json!([{"source": self.folder.path(), "target": "/witness"}]);
        json!({"container": {"image": self.mark, "command": command, "env": env, "mounts": mounts}})
    }

    /// The first two are those that get updated. Their witness fails to start if its `build` is `broken`.
    pub fn processes(&self, build: &str) -> [DesiredLrp; 4] {
        let run = self.plain(json!({"BUILD": build}));
        let at_once = RestartPolicy::default().wait_from_count(u32::MAX).give_up_count(u32::MAX);
        let [web, arena, worker, boxed] = ["web", "arena", "worker", "boxed"].map(|guid| {
            let lrp = DesiredLrp::new(guid, "linux").instances(INSTANCES_EACH).ports([PortMapping::new(80)]);
            lrp.restart_policy(at_once).stop_grace(GRACE)
        });
        let health = HealthCheck::new(Duration::ZERO, Duration::from_secs(1), 3);
        let policy =
            UpdatePolicy::default().min_ready(Duration::from_millis(300)).progress_deadline(Duration::from_secs(8));
        [
            web.action(run.clone()).readiness(Readiness::tcp()).update(policy.max_surge(2).max_unavailable(0)),
            arena.action(run.clone()).game_server(ServerTemplate::new("eu").health(health)).update(policy),
            worker.action(json!({"run": {"path": "true"}})).action(run),
            boxed.action(self.container(json!({}))).readiness(Readiness::tcp()).instances(CONTAINERS),
        ]
    }

    pub fn task(&self, guid: &str, is_container: bool) -> Task {
        let env = json!({"BUILD": "first", "IS_TASK": 1, "TICKS_MAX": 10});
        let mut task = Task::new(guid, "linux").retries(1);
        task.stop_grace_ms = Some(GRACE.as_millis() as u64);
        task.action(if is_container { self.container(env) } else { self.plain(env) })
    }
}
