//! A script's call on an object of 1 KB.

use futures_util::future::BoxFuture;
use trimtab::{LuaPool, Value, json};

use crate::Result;
use crate::load::{Caller, Sample, closed_loop};

const SCRIPT: &str = r#"
local kube = require("kube")
function GetReplicas(workload)
  local ready = 0
  for _, condition in ipairs(workload.status.conditions) do
    if condition.status == "True" then ready = ready + 1 end
  end
  local memory = kube.resourceAdd(workload.spec.memory, "64Mi")
  return workload.spec.replicas + ready, {resourceRequest = {memory = memory}}
end"#;

fn object() -> Value {
    let condition = |number: u32| json!({"type": format!("Stage{number}"), "status": "True", "reason": "Finished", "message": "m".repeat(48), "at": "2026-01-01T00:00:00Z"});
    json!({
        "apiVersion": "works.example/v1", "kind": "Crew",
        "metadata": {"namespace": "docks", "name": "night", "generation": 7, "labels": {"site": "docks", "tier": "batch", "team": "red"}},
        "spec": {"replicas": 3, "memory": "1Gi", "image": "registry.example/works/crew:1.4.2", "args": ["--shift", "night", "--verbose"]},
        "status": {"observedGeneration": 7, "conditions": (0..5).map(condition).collect::<Vec<_>>()},
    })
}

/// With no pool, each call makes an interpreter and compiles the script.
struct Counter {
    pool: Option<LuaPool>,
    object: Value,
}

impl Caller for Counter {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            match self.pool.clone().unwrap_or_default().get_replicas(SCRIPT, &self.object).await? {
                (8, Some(needs)) if needs.resource_request["memory"] == "1088Mi" => Ok(()),
                other => Err(format!("the script gave {other:?}").into()),
            }
        })
    }
}

pub async fn calls(pool: Option<LuaPool>, callers: usize) -> Result<Sample> {
    closed_loop((0..callers).map(|_| Counter { pool: pool.clone(), object: object() }).collect()).await
}

/// This process's resident memory after 100,000 calls on a new pool, and after the first 10,000.
pub async fn memory() -> Result<(Sample, Sample)> {
    let mut counter = Counter { pool: Some(LuaPool::default()), object: object() };
    let mut after = async |calls: u32| -> Result<Sample> {
        for _ in 0..calls {
            counter.call().await?;
        }
        Sample::resident_kib(std::process::id())
    };
    let early = after(10_000).await?;
    Ok((after(90_000).await?, early))
}
