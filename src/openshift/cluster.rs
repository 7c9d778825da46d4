//! Requests to a cluster's Route API, and their failures as our errors.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{GetParams, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Client, Config};
use serde_json::Value;
use tokio::sync::Mutex;
use trimtab_schemas::RouteRef;
use trimtab_schemas::check::{cut, root_cause};

use crate::{Error, ErrorCode, Result};

const API: &str = "route.openshift.io/v1";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Cluster {
    kubeconfig: Option<PathBuf>,
    client: Arc<Mutex<Option<Client>>>,
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("kubeconfig", &self.kubeconfig).finish_non_exhaustive()
    }
}

fn no_client(cause: impl fmt::Display) -> Error {
    Error::unavailable(format!("there is no usable configuration for the cluster: {cause}"))
}

fn routes(name: &RouteRef) -> Request {
    Request::new(format!("/apis/{API}/namespaces/{}/routes", name.namespace))
}

/// `what` is what was asked for.
fn failure(error: kube::Error, what: impl fmt::Display) -> Error {
    let kube::Error::Api(status) = error else {
        return Error::unavailable(format!("cannot reach the cluster: {}", root_cause(&error)));
    };
    let code = match status.code {
        401 | 403 => ErrorCode::Forbidden,
        404 => ErrorCode::RouteNotFound,
        409 => ErrorCode::Contention,
        400 | 422 => ErrorCode::InvalidConfig,
        _ => ErrorCode::Unavailable,
    };
    Error::new(code, format!("the cluster answered {} for {what}: {}", status.code, cut(status.message.trim(), 512)))
}

async fn in_time<T>(what: impl fmt::Display, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(answer) => answer.map_err(|error| failure(error, what)),
        Err(_) => Err(Error::unavailable(format!("the cluster gave no answer in {REQUEST_TIMEOUT:?}"))),
    }
}

impl Cluster {
    pub(super) fn new(kubeconfig: Option<PathBuf>) -> Self {
        Self { kubeconfig, client: Arc::default() }
    }

    async fn connect(&self) -> Result<Client> {
        let config = match &self.kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).map_err(no_client)?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(no_client)?
            }
            None => Config::infer().await.map_err(no_client)?,
        };
        Client::try_from(config).map_err(no_client)
    }

    async fn client(&self) -> Result<Client> {
        let mut kept = self.client.lock().await;
        match &*kept {
            Some(client) => Ok(client.clone()),
            None => Ok(kept.insert(self.connect().await?).clone()),
        }
    }

    /// The kubeconfig may have a new token or address by now, so it is read again after a refusal or a failure to
    /// connect. A request that was refused has done nothing, and gets a second try.
    async fn ask<T, F: Future<Output = kube::Result<T>>>(
        &self,
        what: &str,
        request: impl Fn(Client) -> F,
    ) -> Result<T> {
        let attempt = async || {
            let answer = in_time(what, request(self.client().await?)).await;
            if answer.as_ref().is_err_and(|error| matches!(error.code(), ErrorCode::Forbidden | ErrorCode::Unavailable))
            {
                self.client.lock().await.take();
            }
            answer
        };
        match attempt().await {
            Err(error) if error.code() == ErrorCode::Forbidden => attempt().await,
            answer => answer,
        }
    }

    pub(super) async fn find_route_api(&self) -> Result<()> {
        match self.ask(API, |client| async move { client.list_api_group_resources(API).await }).await {
            Ok(list) if list.resources.iter().any(|resource| resource.name == "routes") => Ok(()),
            Err(error) if error.code() != ErrorCode::RouteNotFound => Err(error),
            _ => Err(Error::new(ErrorCode::Unsupported, format!("the cluster has no Routes in {API}"))),
        }
    }

    pub(super) async fn get(&self, name: &RouteRef) -> Result<Value> {
        let request = &routes(name).get(&name.name, &GetParams::default()).map_err(no_client)?;
        match self
            .ask(&format!("the Route {name}"), |client| async move { client.request(request.clone()).await })
            .await
        {
            Err(error) if error.code() == ErrorCode::RouteNotFound => Err(name.not_found()),
            answer => answer,
        }
    }

    /// `Contention` if the Route is no longer at the patch's `resourceVersion`.
    pub(super) async fn patch(&self, name: &RouteRef, patch: &Value, dry_run: bool) -> Result<()> {
        let options = PatchParams { dry_run, field_manager: Some("trimtab".to_owned()), ..PatchParams::default() };
        let request = &routes(name).patch(&name.name, &options, &Patch::Merge(patch)).map_err(no_client)?;
        let send = |client: Client| async move { client.request_text(request.clone()).await };
        let answer = self.ask(&format!("the Route {name}"), send).await;
        answer.map(drop).map_err(|error| {
            let may_have_landed = !dry_run && error.code() == ErrorCode::Unavailable;
            error.with_unknown_outcome(may_have_landed)
        })
    }
}
