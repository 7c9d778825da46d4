//! A real Traefik and a real kube-apiserver, on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use kube::api::{DeleteParams, GetParams, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use serde_json::{Value, json};

use super::daemon::{Daemon, text};
use super::etcd::process::{Process, fetched, free_port};
use super::etcd::{SHARED, fresh_prefix};
use super::{api_server, eventually, until};

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| fetched("scripts/fetch-routers"));

fn program(name: &str, flags: &str) -> Command {
    let mut command = Command::new(PROGRAMS.join(name));
    command.env_clear().args(flags.split_whitespace());
    command
}

pub struct Traefik {
    _process: Process,
    ports: [u16; 2],
    http: reqwest::Client,
}

impl Traefik {
    pub fn following(daemon: &Daemon) -> Self {
        Self::with_flags(daemon, "")
    }

    pub fn with_flags(daemon: &Daemon, more: &str) -> Self {
        let ports @ [web, api] = [free_port(), free_port()];
        let flags = format!(
            "--global.checknewversion=false --global.sendanonymoususage=false --api.insecure=true
             --entrypoints.web.address=127.0.0.1:{web} --entrypoints.traefik.address=127.0.0.1:{api}
             --providers.http.endpoint={}/v1/traefik --providers.http.pollinterval=100ms
             --providers.providersthrottleduration=10ms {more}",
            daemon.url
        );
        let _process = Process::start_in(|_| program("traefik", &flags));
        Self { _process, ports, http: reqwest::Client::builder().no_proxy().build().unwrap() }
    }

    /// With the files in `deploy/`, in which only the addresses, paths and token are changed.
    pub fn as_deployed(daemons: [&str; 2], ca_file: &Path, token: &str) -> Self {
        let ports @ [web, own] = [free_port(), free_port()];
        let _process = Process::start_in(|folder| {
            let fixed = include_str!("../../deploy/traefik.yaml")
                .replace("\":80\"", &format!("127.0.0.1:{web}"))
                .replace("7459", &own.to_string())
                .replace("/etc/traefik", text(folder))
                .replace("ROUTER_TOKEN", token);
            let extra = "global: {checkNewVersion: false}\nmetrics: {prometheus: {entryPoint: daemons}}";
            let dynamic = include_str!("../../deploy/traefik-daemons.yaml")
                .replace("https://10.0.0.1:7460", daemons[0])
                .replace("https://10.0.0.2:7460", daemons[1])
                .replace("/etc/traefik/trimtab-ca.pem", text(ca_file));
            std::fs::write(folder.join("traefik.yaml"), fixed + extra).unwrap();
            std::fs::write(folder.join("traefik-daemons.yaml"), dynamic).unwrap();
            program("traefik", &format!("--configfile={}/traefik.yaml", text(folder)))
        });
        Self { _process, ports, http: reqwest::Client::builder().no_proxy().build().unwrap() }
    }

    /// What it runs, with what it has added itself.
    pub async fn running(&self) -> Option<Value> {
        let answer = self.http.get(format!("http://127.0.0.1:{}/api/rawdata", self.ports[1])).send().await.ok()?;
        serde_json::from_slice(&answer.bytes().await.ok()?).ok()
    }

    pub async fn is_up(&self) -> bool {
        self.http.get(format!("http://127.0.0.1:{}", self.ports[0])).send().await.is_ok()
    }

    /// How many of users' requests it has had to send to another instance.
    pub async fn retries(&self) -> f64 {
        let metrics = self.http.get(format!("http://127.0.0.1:{}/metrics", self.ports[1])).send().await.unwrap();
        let text = metrics.text().await.unwrap();
        let counts = text
            .lines()
            .filter(|line| line.starts_with(r#"traefik_service_requests_total{code="502""#) && line.contains("@http"));
        counts.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// The body of the answer to a line like `GET hello.localhost/path`, or its status if that is not 200.
    pub async fn ask(&self, line: &str, headers: &[(&str, &str)]) -> String {
        let (method, address) = line.split_once(' ').unwrap();
        let (host, path) = address.split_once('/').unwrap();
        let request = self.http.request(method.parse().unwrap(), format!("http://127.0.0.1:{}/{path}", self.ports[0]));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, value.as_bytes()));
        let response = request.header("host", host).send().await.unwrap();
        match response.status().as_u16() {
            200 => String::from_utf8_lossy(&response.bytes().await.unwrap()).trim().to_owned(),
            status => status.to_string(),
        }
    }

    /// Waits until it runs just what the daemon publishes, and checks that it finds no fault in that.
    pub async fn catch_up(&self, daemon: &Daemon) {
        let running = eventually("Traefik has the configuration", async || {
            let published = daemon.client.traefik_configuration().await.unwrap();
            let running = self.running().await?;
            let agrees = |section: &str| {
                let ours = published["http"][section].as_object().cloned().unwrap_or_default();
                let theirs =
                    running[section].as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("@http"));
                theirs.count() == ours.len()
                    && ours.iter().all(|(name, value)| holds(&running[section][format!("{name}@http")], value))
            };
            ["routers", "services", "middlewares"].into_iter().all(agrees).then_some(running)
        });
        let running = running.await;
        for (name, one) in ["routers", "services"].iter().flat_map(|section| running[section].as_object().unwrap()) {
            assert_eq!(one["status"], "enabled", "{name}: {one}");
        }
    }
}

/// Traefik adds defaults, drops zeros, and puts the provider after a middleware's name.
fn holds(theirs: &Value, ours: &Value) -> bool {
    match (theirs, ours) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(name, value)| holds(&theirs[name], value)),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| holds(a, b)),
        (Value::String(theirs), Value::String(ours)) => theirs == ours || *theirs == format!("{ours}@http"),
        _ => theirs == ours || (theirs.is_null() && *ours == 0),
    }
}

pub struct Kube {
    _process: Process,
    pub kubeconfig: PathBuf,
    client: kube::Client,
}

fn routes(name: &str) -> (Request, &str) {
    let (namespace, name) = name.split_once('/').unwrap();
    (Request::new(format!("/apis/route.openshift.io/v1/namespaces/{namespace}/routes")), name)
}

fn api_server(folder: &Path, port: u16) -> Command {
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "users": [{"name": "admin", "user": {"token": api_server::TOKEN}}],
        "clusters": [{"name": "test", "cluster": {
            "server": format!("https://127.0.0.1:{port}"), "certificate-authority": folder.join("apiserver.crt"),
        }}],
    });
    std::fs::write(folder.join("kubeconfig"), kubeconfig.to_string()).unwrap();
    let mut command = api_server::command(&PROGRAMS, folder, port, &SHARED.urls[0]);
    command.arg(format!("--etcd-prefix={}", fresh_prefix()));
    command
}

impl Kube {
    /// A cluster that does not know Routes yet.
    pub async fn start() -> Self {
        let mut kubeconfig = PathBuf::new();
        let _process = Process::start_in(|folder| {
            kubeconfig = folder.join("kubeconfig");
            api_server(folder, free_port())
        });
        let client = eventually("kube-apiserver answers", async || {
            let file = Kubeconfig::read_from(&kubeconfig).ok()?;
            let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.ok()?;
            let client = kube::Client::try_from(config).ok()?;
            let ready = Request::new("").get("readyz", &GetParams::default()).unwrap();
            client.request_text(ready).await.ok().map(|_| client)
        });
        Self { client: client.await, _process, kubeconfig }
    }

    pub async fn define_routes(&self, yaml: &str) {
        let definition: Value = serde_saphyr::from_str(yaml).unwrap();
        let all = Request::new("/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
        let request = all.create(&PostParams::default(), definition.to_string().into()).unwrap();
        self.client.request_text(request).await.unwrap();
        until("Routes are served", async || {
            let listed = self.client.list_api_group_resources("route.openshift.io/v1").await.is_ok();
            listed && self.client.request_text(routes("x/x").0.list(&Default::default()).unwrap()).await.is_ok()
        })
        .await;
    }

    /// Makes the Route `namespace/name` anew.
    pub async fn put(&self, name: &str, spec: Value) {
        self.delete(name).await;
        let (all, name) = routes(name);
        let route =
            json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": {"name": name}, "spec": spec});
        self.client.request_text(all.create(&PostParams::default(), route.to_string().into()).unwrap()).await.unwrap();
    }

    pub async fn delete(&self, name: &str) {
        let (all, name) = routes(name);
        let deleted = self.client.request_text(all.delete(name, &DeleteParams::default()).unwrap()).await;
        assert!(deleted.is_ok() || matches!(&deleted, Err(kube::Error::Api(status)) if status.code == 404));
    }

    pub async fn patch(&self, name: &str, patch: Value) {
        let (all, name) = routes(name);
        self.client
            .request_text(all.patch(name, &PatchParams::default(), &Patch::Merge(patch)).unwrap())
            .await
            .unwrap();
    }

    pub async fn get(&self, name: &str) -> Value {
        let (all, name) = routes(name);
        self.client.request(all.get(name, &GetParams::default()).unwrap()).await.unwrap()
    }
}
