//! A kube-apiserver with its rate limits lifted, and one custom resource whose spec it does not validate.

use std::time::Duration;

use hyper::Method;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::api::{Api, Protocol, Side};
use crate::authority::Authority;
use crate::process::{Process, fetched, free_port};
use crate::{Result, api_server};

const LIMITS_LIFTED: [&str; 4] = [
    "--enable-priority-and-fairness=false",
    "--max-requests-inflight=0",
    "--max-mutating-requests-inflight=0",
    "--profiling=false",
];
/// It holds each create back while a definition is newer than 5 seconds.
const DEFINITION_SETTLE_TIME: Duration = Duration::from_secs(7);

/// Gives its URL once it is ready.
pub async fn start(etcd: &str, authority: &Authority) -> Result<(Process, String)> {
    let (port, programs, (cert, key)) = (free_port(), fetched("scripts/fetch-routers"), authority.issue("127.0.0.1"));
    let process = Process::start_in(|folder| {
        let mut command = api_server::command(&programs, folder, port, etcd);
        command.args(LIMITS_LIFTED).arg("--tls-cert-file").arg(cert).arg("--tls-private-key-file").arg(key);
        command
    });
    let url = format!("https://127.0.0.1:{port}");
    let api = Api::new(Side::Kube, std::slice::from_ref(&url), authority, Protocol::Http1);
    let ready = async {
        while api.get("/readyz").await.is_err() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(Duration::from_secs(60), ready).await.map_err(|_| "kube-apiserver did not start")?;
    Ok((process, url))
}

/// Returns once every server has the resource.
pub async fn define(api: &Api) -> Result<()> {
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "records.bench.example"},
        "spec": {
            "group": "bench.example", "scope": "Namespaced", "names": {"plural": "records", "kind": "Record"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    });
    api.call(Method::POST, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", None, definition.to_string())
        .await?;
    sleep(DEFINITION_SETTLE_TIME).await;
    Ok(())
}
