//! Agones's SDK, allocator and manifests, through the built binary.

mod allocator;
mod manifests;
mod matches;
mod sdk;
mod webhooks;
mod wire;

use serde_json::Value;
use trimtab::json;

use crate::support::daemon::Daemon;
use crate::support::eventually;

/// A Fleet of this many servers, with `change` made to it.
fn fleet(name: &str, replicas: u32, change: impl FnOnce(&mut Value)) -> Value {
    let pod = json!({"spec": {"containers": [{"name": "game", "image": "arena:1"}]}});
    let server = json!({"ports": [{"name": "default", "containerPort": 7654}], "template": pod});
    let spec = json!({"replicas": replicas, "template": {"spec": server}});
    let mut fleet = json!({"apiVersion": "agones.dev/v1", "kind": "Fleet", "metadata": {"name": name}, "spec": spec});
    change(&mut fleet["spec"]);
    fleet
}

fn autoscaler(name: &str, fleet: &str, policy: Value) -> Value {
    let spec = json!({"fleetName": fleet, "policy": policy});
    json!({"apiVersion": "autoscaling.agones.dev/v1", "kind": "FleetAutoscaler", "metadata": {"name": name}, "spec": spec})
}

impl Daemon {
    /// Gives its warnings.
    async fn apply_json(&self, document: &Value) -> String {
        let ran = self.cli_with("apply -f -", &document.to_string()).await;
        assert_eq!(ran.code, 0, "{ran:?}");
        ran.err
    }

    /// Waits until an object, such as `fleet/arena`, has a status with all these fields, and gives it whole.
    async fn status_with(&self, object: &str, fields: Value) -> Value {
        let status = async || {
            let status = self.cli(&format!("get objects {object} -o json")).await.json()["document"]["status"].take();
            fields.as_object().unwrap().iter().all(|(name, value)| status[name] == *value).then_some(status)
        };
        eventually(&format!("{object} has {fields}"), status).await
    }
}
