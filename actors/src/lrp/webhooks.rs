//! Asks fleets' webhooks for their counts, and stores the answers for the planner.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_engine::controller::{Controller, Next, Outcome, Spec, Triggers, Work, Workers};
use trimtab_engine::election::Duty;
use trimtab_engine::{Blueprint, Core, Snapshot, Tx, random_key};
use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{
    Autoscale, Change, Demand, DesiredLrp, EventKind, FleetStatus, GameServer, Object, Result, WebhookAnswer,
    WebhookPolicy,
};

use super::rules::desired;
use crate::game_server::fleet::server_of;
use crate::lrp::index::Fleets;
use crate::marks::Mark;
use crate::reads::Reads;

/// A burst of allocations shares one request.
const GATHERING: Duration = Duration::from_millis(250);
/// Each fleet has a timer of its own, and this only makes up for a lost one.
const RESYNC_INTERVAL: Duration = Duration::from_secs(60 * 60);

/// Posts to the hosts that the operator has allowed. No error quotes a reply, or more of a URL than its host.
pub trait WebhookClient: Send + Sync + 'static {
    /// Why it would not post there.
    fn refusal(&self, webhook: &WebhookPolicy) -> Option<String>;

    /// The body of a reply with the status 200.
    fn post<'a>(&'a self, webhook: &'a WebhookPolicy, body: String) -> BoxFuture<'a, Result<Vec<u8>, String>>;
}

pub(crate) fn add_to(blueprint: &mut Blueprint, client: Option<Arc<dyn WebhookClient>>) {
    use EventKind::*;
    let spec = Spec::new("webhooks", Duty::convergence(), RESYNC_INTERVAL)
        .triggers(&[DesiredCreated, DesiredChanged, GameServerChanged])
        .workers(Workers { in_all: 32, for_rechecks: 32 });
    blueprint.controller(Webhooks { client }, spec);
}

pub(crate) struct Webhooks {
    client: Option<Arc<dyn WebhookClient>>,
}

const NONE_ALLOWED: &str = "this daemon allows no webhook; see --allow-webhook-host";

fn webhooks_of(fleet: &DesiredLrp) -> impl Iterator<Item = &WebhookPolicy> {
    let parts = fleet.autoscale.iter().flat_map(|policy| policy.parts());
    parts.filter_map(|part| if let Autoscale::Webhook(webhook) = part { Some(webhook) } else { None })
}

/// A webhook knows a fleet by the object that owns it, if one does.
fn review(snapshot: &Snapshot, guid: &Id, fleet: &DesiredLrp) -> Value {
    let status = FleetStatus::of(snapshot.records(guid, 0).map(|record| (record, server_of(snapshot, record))));
    let namespace = fleet.game_server.as_ref().map(|template| &template.namespace);
    let mut request = json!({"uid": random_key(), "name": **guid, "namespace": namespace, "status": status});
    if let Some(owner) = fleet.owned_by.as_ref().and_then(|owner| snapshot.get::<Object>(&owner.key.stored()).ok()?) {
        request["name"] = json!(owner.key.name());
        let metadata = [("labels", owner.labels()), ("annotations", owner.annotations())];
        metadata.into_iter().filter(|(_, all)| !all.is_empty()).for_each(|(field, all)| request[field] = json!(all));
    }
    json!({"request": request, "response": null})
}

/// The count that a reply asks for. Go leaves out a field that is false or 0, if it is told to.
fn count_in(body: &[u8]) -> Result<Option<u32>, String> {
    #[derive(Deserialize)]
    struct Review {
        response: Response,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Response {
        scale: bool,
        replicas: u64,
    }
    let unreadable = |_| r#"the webhook's reply is not like {"response": {"scale": true, "replicas": 5}}"#.to_owned();
    let Review { response } = serde_json::from_slice(body).map_err(unreadable)?;
    Ok(response.scale.then(|| u32::try_from(response.replicas).unwrap_or(u32::MAX)))
}

impl Webhooks {
    /// Why this process would not ask each of a fleet's webhooks.
    pub(crate) fn refusals(&self, fleet: &DesiredLrp) -> Vec<String> {
        let refusal = |webhook| self.client.as_ref().map_or(Some(NONE_ALLOWED.to_owned()), |it| it.refusal(webhook));
        webhooks_of(fleet).filter_map(refusal).collect()
    }

    async fn ask(&self, webhook: &WebhookPolicy, review: &Value) -> WebhookAnswer {
        let reply = match &self.client {
            Some(client) => client.post(webhook, review.to_string()).await,
            None => Err(NONE_ALLOWED.to_owned()),
        };
        let mut answer = WebhookAnswer::default();
        answer.url.clone_from(&webhook.url);
        match reply.and_then(|body| count_in(&body)) {
            Ok(instances) => answer.instances = instances,
            Err(error) => answer.error = Some(error),
        }
        answer
    }

    /// Gives the times at which to ask again.
    async fn consult(&self, core: &Core, guid: &Id) -> Result<Vec<Next>> {
        let (snapshot, key) = (core.current().await?, Key::Desired(guid.clone()));
        let Some(fleet) = snapshot.read::<DesiredLrp>(&key)? else { return Ok(Vec::new()) };
        let demand = Demand { fleet: &fleet, members: &[], now: core.settings.clock.now() };
        let ((webhooks, next_look), review) = (demand.webhooks(), review(&snapshot, guid, &fleet));
        drop(snapshot);
        let (mut answers, mut next) = (Vec::new(), Vec::from_iter(next_look.map(Next::At)));
        for webhook in webhooks {
            let answer = self.ask(webhook, &review).await;
            next.push(Next::At(core.settings.clock.now().plus(Duration::from_millis(webhook.period_ms))));
            let has_failed = answer.error.is_some();
            answers.push(answer);
            if !has_failed {
                break;
            }
        }
        let store = move |tx: &mut Tx<'_>| {
            if let Some(old) = tx.get::<DesiredLrp>(&key)?.filter(|old| old.autoscale.is_some()) {
                desired::note_answers(tx, &old, answers.clone());
            }
            Ok(())
        };
        core.decide::<Self, _>(store).await.map(|()| next)
    }
}

/// Only demand has a webhook asked early. One that adds to the count it is shown would run away if its own starts did too.
fn changes_demand(before: &GameServer, after: &GameServer) -> bool {
    let (old, new) = (&before.status, &after.status);
    old.availability != new.availability
        || !old.tallies().eq(new.tallies())
        || before.is_being_deleted() != after.is_being_deleted() && !new.request_keys.is_empty()
}

impl Controller for Webhooks {
    type Key = Id;
    type Report = ();

    fn affected(&self, snapshot: &Snapshot, change: &Change, triggers: &mut Triggers<Id>) {
        let next = match change {
            Change::DesiredCreated { .. } => Next::Now,
            Change::DesiredChanged { before, after, .. }
                if before.autoscale != after.autoscale || after.autoscale_status.is_none() =>
            {
                Next::Now
            }
            Change::GameServerChanged { before, after, .. } if changes_demand(before, after) => Next::After(GATHERING),
            _ => return,
        };
        let Some(guid) = change.process_guid().map(Id::from) else { return };
        let key = Some(Key::Desired(guid.clone())).filter(|key| Fleets::has(snapshot, key));
        let fleet = key.and_then(|key| snapshot.get::<DesiredLrp>(&key).ok()?);
        let has_answers = |fleet: &DesiredLrp| fleet.autoscale_status.as_ref().is_some_and(|it| !it.answers.is_empty());
        if fleet.is_some_and(|fleet| webhooks_of(fleet).next().is_some() || has_answers(fleet)) {
            triggers.add(guid, next);
        }
    }

    async fn run(&self, core: &Core, work: Work<Id>) -> Result<Outcome<Self>> {
        let Some(guid) = work.into_keys().and_then(|mut guids| guids.pop()) else {
            let snapshot = core.current().await?;
            let fleets = Fleets::records::<DesiredLrp>(&snapshot).filter(|fleet| webhooks_of(fleet).next().is_some());
            return Ok(Outcome::recheck(fleets.map(|fleet| fleet.process_guid.as_str().into())));
        };
        let next = self.consult(core, &guid).await?.into_iter().map(|next| (guid.clone(), next)).collect();
        Ok(Outcome { next, ..Outcome::default() })
    }
}
