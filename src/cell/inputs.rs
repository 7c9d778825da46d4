//! Fetches the secrets and services that an instance names: once for its start, and for its files for as long as it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::io;
use std::time::Duration;

use futures_util::future::{FutureExt, select_all};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use trimtab_schemas::template::{self, SecretRef, ServiceRef, secrets_in, services_in};

use super::launch::Launch;
use super::services::Process;
use super::volumes::Volume;
use super::work::{Environment, Values};
use super::{CALL_TIMEOUT, Cell};
use crate::{Connection, DesiredLrp, ErrorCode};

/// Changes that come this close together share one rewriting of the files.
const SETTLING_TIME: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// An instance's files, with their references as the user wrote them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Files {
    pub(super) volume: Volume,
    pub(super) texts: BTreeMap<String, String>,
    pub(super) variables: Environment,
    /// Those that a container mounts by themselves.
    pub(super) mounted: BTreeSet<String>,
}

impl Files {
    /// A file whose secret is not among `values` stays as it is.
    pub(super) fn write(&self, values: &Values) -> io::Result<()> {
        let is_known = |text: &str| secrets_in([text]).iter().all(|secret| values.secrets.contains_key(secret));
        let mut known = self.texts.iter().filter(|(_, text)| is_known(text));
        known.try_for_each(|(path, text)| self.volume.write(path, &values.fill(text), self.mounted.contains(path)))
    }
}

/// The references of one instance.
pub(super) struct Inputs {
    secrets: BTreeSet<SecretRef>,
    /// Each with whether it must have an address, as it must where it cannot be brought up to date later.
    services: Vec<(ServiceRef, bool, watch::Receiver<Process>)>,
}

impl Inputs {
    pub(super) fn of(cell: &Cell, lrp: &DesiredLrp) -> Self {
        let required = services_in(template::action_texts(&lrp.actions));
        Self::new(cell, lrp.secrets_needed(), &required, &lrp.files)
    }

    fn new(
        cell: &Cell,
        secrets: BTreeSet<SecretRef>,
        required: &BTreeSet<ServiceRef>,
        files: &BTreeMap<String, String>,
    ) -> Self {
        let follow = |service: &ServiceRef| {
            (service.clone(), required.contains(service), cell.services.follow(&cell.client, &service.name))
        };
        Self {
            secrets,
            services: services_in(files.values().map(String::as_str)).union(required).map(follow).collect(),
        }
    }

    /// The error says what is missing.
    async fn services(&mut self) -> Result<BTreeMap<ServiceRef, String>, String> {
        let mut found = BTreeMap::new();
        for (service, is_required, process) in &mut self.services {
            let process = timeout(CALL_TIMEOUT, process.wait_for(|process| process.is_synced)).await;
            let addresses = process.ok().and_then(|process| Some(process.ok()?.addresses(service.port)));
            let addresses =
                addresses.ok_or_else(|| format!("no daemon has said where the service {} is", service.name))?;
            if *is_required && addresses.is_empty() {
                let port = service.port.map_or("a port".to_owned(), |port| format!("the port {port}"));
                return Err(format!("the service {} has no running instance with {port}", service.name));
            }
            found.insert(service.clone(), addresses);
        }
        Ok(found)
    }

    /// Adds each secret that can be read to `found`. The error tells of the first that cannot.
    async fn secrets(&self, cell: &Cell, found: &mut BTreeMap<SecretRef, String>) -> Result<(), String> {
        let (wanted, mut outcome) = (Vec::from_iter(&self.secrets), Ok(()));
        for of_one in wanted.chunk_by(|a, b| a.name == b.name) {
            let data = match cell.call(cell.client.get_secret(&of_one[0].name)).await {
                Ok(secret) => secret.data,
                Err(error) if error.code() == ErrorCode::NotFound => BTreeMap::new(),
                Err(error) => {
                    outcome =
                        outcome.and(Err(format!("the secret {} cannot be read: {}", of_one[0].name, error.detail())));
                    continue;
                }
            };
            for value in of_one {
                match data.get(&value.key) {
                    Some(text) => drop(found.insert((*value).clone(), text.clone())),
                    None => outcome = outcome.and(Err(format!("the secret {value} is not set"))),
                }
            }
        }
        outcome
    }

    /// All that they stand for now, or what the instance must wait for.
    pub(super) async fn values(&mut self, cell: &Cell) -> Result<Values, String> {
        let mut values = Values { services: self.services().await?, ..Values::default() };
        self.secrets(cell, &mut values.secrets).await.map(|()| values)
    }
}

/// Rewrites an instance's files whenever a service or a secret in them changes. It never returns.
pub(super) async fn keep_files_current(cell: &Cell, launch: &Launch) {
    let Some(files) = &launch.files else { return pending().await };
    // A task's secrets are read once, since no record of it follows their versions.
    let secrets = secrets_in(files.texts.values().map(String::as_str));
    let (instance, follows_secrets) = (&launch.instance, !secrets.is_empty() && launch.task.is_none());
    let mut inputs = Inputs::new(cell, secrets, &BTreeSet::new(), &files.texts);
    let mut own = follows_secrets.then(|| cell.services.follow(&cell.client, &instance.process_guid));
    let (mut values, mut fetched_at) = (Values { variables: files.variables.clone(), ..Values::default() }, None);
    let mut told = None;
    while own.is_some() || !inputs.services.is_empty() {
        let versions = own.as_mut().map(|own| own.borrow_and_update().secret_versions.clone()).unwrap_or_default();
        let mut trouble = None;
        if fetched_at.as_ref() != Some(&versions) {
            match inputs.secrets(cell, &mut values.secrets).await {
                Ok(()) => fetched_at = Some(versions),
                Err(why) => trouble = Some(why),
            }
        }
        let written = inputs.services().await.and_then(|services| {
            values.services = services;
            values.must_fit(files.texts.values().map(String::as_str))?;
            files.write(&values).map_err(|error| error.to_string())
        });
        let trouble = trouble.or(written.err());
        if let Some(why) = trouble.as_ref().filter(|_| trouble != told) {
            tracing::warn!(instance = instance.instance_guid, why, "cannot bring an instance's files up to date");
        }
        told = trouble;
        let followed = inputs.services.iter_mut().map(|(.., process)| process).chain(&mut own);
        tokio::select! {
            _ = select_all(followed.map(|process| process.changed().boxed())) => sleep(SETTLING_TIME).await,
            () = sleep(RETRY_PAUSE), if told.is_some() => {}
        }
    }
    pending().await
}
