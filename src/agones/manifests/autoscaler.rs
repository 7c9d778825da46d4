//! A FleetAutoscaler as a policy.

use std::time::Duration;

use data_encoding::BASE64_MIME;
use serde::Deserialize;
use trimtab_schemas::check::{Checks, is_id};
use trimtab_schemas::{DEFAULT_NAMESPACE, parse_duration};

use super::{Source, Translated};
use crate::agones::allocation::Reader;
use crate::*;

/// Agones has no bound on a webhook's answer, so this annotation gives one.
const MAX_REPLICAS: &str = "trimtab/max-replicas";
const SERVICE_PORT_DEFAULT: u16 = 8000;

/// Our names for a policy's fields, and Agones's.
const SPELLINGS: [(&str, &str); 14] = [
    ("].policy.", "]."),
    (".size", ".bufferSize"),
    (".min_instances", ".minReplicas"),
    (".max_instances", ".maxReplicas"),
    (".min_capacity", ".minCapacity"),
    (".max_capacity", ".maxCapacity"),
    (".name", ".key"),
    (".start", ".between.start"),
    (".end", ".between.end"),
    (".cron", ".activePeriod.startCron"),
    (".time_zone", ".activePeriod.timezone"),
    (".duration_ms", ".activePeriod.duration"),
    (".authorities", ".caBundle"),
    (".period_ms", " (by sync.fixedInterval.seconds, in ms)"),
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AutoscalerManifest {
    fleet_name: String,
    policy: Policy,
    #[serde(default)]
    sync: Sync,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Sync {
    r#type: Option<SyncType>,
    fixed_interval: Interval,
}

#[derive(Deserialize)]
enum SyncType {
    FixedInterval,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Interval {
    seconds: Option<u32>,
}

#[derive(Deserialize)]
struct Policy {
    r#type: String,
    /// Only for an entry of a chain.
    #[serde(default)]
    id: String,
    buffer: Option<Buffer>,
    counter: Option<Room>,
    list: Option<Room>,
    webhook: Option<Webhook>,
    schedule: Option<Box<Scheduled>>,
    chain: Option<Vec<Policy>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Buffer {
    buffer_size: Portion,
    #[serde(default)]
    min_replicas: u32,
    max_replicas: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Room {
    key: String,
    buffer_size: Portion,
    #[serde(default)]
    min_capacity: u64,
    max_capacity: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    url: Option<String>,
    service: Option<Service>,
    ca_bundle: Option<String>,
}

#[derive(Deserialize)]
struct Service {
    name: String,
    namespace: Option<String>,
    #[serde(default)]
    path: String,
    port: Option<u16>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scheduled {
    #[serde(default)]
    between: Between,
    #[serde(default)]
    active_period: Period,
    policy: Policy,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Between {
    start: String,
    end: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Period {
    timezone: String,
    start_cron: String,
    duration: String,
}

pub(in crate::agones) struct ScalerPlan {
    pub(in crate::agones) fleet_name: String,
    pub(in crate::agones) policy: Autoscale,
    max_instances: Option<u32>,
}

impl ScalerPlan {
    /// The fleet under this policy, unless its template lacks what the policy counts.
    pub(in crate::agones) fn apply_to(&self, fleet: &DesiredLrp) -> Result<DesiredLrp> {
        check(&self.policy, fleet.game_server.as_deref()).map_err(|error| error.under("spec"))?;
        let mut fleet = fleet.clone().autoscale(self.policy.clone());
        fleet.max_instances = self.max_instances;
        Ok(fleet)
    }
}

fn check(policy: &Autoscale, template: Option<&ServerTemplate>) -> Result<()> {
    let (mut ours, mut theirs) = (Checks::default(), Checks::default());
    policy.check_for(template, &mut ours);
    for bad in ours.finish().err().iter().flat_map(Error::fields) {
        let field = SPELLINGS.iter().fold(bad.field.clone(), |field, (ours, theirs)| field.replace(ours, theirs));
        theirs.fail(format_args!("policy.{field}"), &bad.cause);
    }
    theirs.finish()
}

impl Reader {
    fn webhook(&mut self, given: Webhook, period: Duration) -> Autoscale {
        self.checks.require(
            given.url.is_some() != given.service.is_some(),
            "url",
            "is required, unless there is a service instead",
        );
        let scheme = if given.ca_bundle.is_some() { "https" } else { "http" };
        let of_service = given.service.map(|Service { name, namespace, path, port }| {
            let host = format!("{name}.{}.svc", namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE));
            self.checks.require(is_id(&host, true), "service.name", "must be a host's name, with its namespace");
            format!("{scheme}://{host}:{}/{}", port.unwrap_or(SERVICE_PORT_DEFAULT), path.trim_start_matches('/'))
        });
        let mut webhook = WebhookPolicy::new(given.url.or(of_service).unwrap_or_default()).period(period);
        if let Some(bundle) = given.ca_bundle {
            webhook.authorities =
                BASE64_MIME.decode(bundle.trim().as_bytes()).ok().and_then(|pem| String::from_utf8(pem).ok());
            self.checks.require(webhook.authorities.is_some(), "caBundle", "must be PEM, in base64");
        }
        Autoscale::Webhook(webhook)
    }

    fn schedule(&mut self, given: Scheduled, period: Duration) -> Option<Autoscale> {
        let Scheduled {
            between: Between { start, end },
            active_period: Period { timezone, start_cron, duration },
            policy,
        } = given;
        let mut schedule = ScheduledPolicy::new(self.under("policy", |reader| reader.policy(policy, period))?);
        let is_plain_cron = start_cron.split_whitespace().count() <= 5 && !start_cron.contains("TZ=");
        self.checks.require(is_plain_cron, "activePeriod.startCron", "must have five fields, and no time zone");
        let [start, end, time_zone, cron, duration] =
            [start, end, timezone, start_cron, duration].map(|text| Some(text).filter(|text| !text.is_empty()));
        (schedule.start, schedule.end, schedule.time_zone, schedule.cron) = (start, end, time_zone, cron);
        match duration.as_deref().map(parse_duration) {
            Some(Ok(duration)) => schedule = schedule.duration(duration),
            Some(Err(_)) => _ = self.checks.fail("activePeriod.duration", "must be a length of time such as 1h30m"),
            None => {}
        }
        Some(Autoscale::Schedule(Box::new(schedule)))
    }

    /// None only after a fault has been noted.
    fn policy(&mut self, given: Policy, period: Duration) -> Option<Autoscale> {
        let room = |it: Room| {
            RoomPolicy::new(it.key, it.buffer_size).min_capacity(it.min_capacity).max_capacity(it.max_capacity)
        };
        let buffer = |it: Buffer| {
            BufferPolicy::new(it.buffer_size)
                .min_instances(it.min_replicas)
                .max_instances(it.max_replicas.min(DesiredLrp::INSTANCES_MAX))
        };
        let block = match given.r#type.as_str() {
            "Buffer" => given.buffer.map(|it| Some(Autoscale::Buffer(buffer(it)))),
            "Counter" => given.counter.map(|it| Some(Autoscale::Counter(room(it)))),
            "List" => given.list.map(|it| Some(Autoscale::List(room(it)))),
            "Webhook" => given.webhook.map(|it| Some(self.under("webhook", |reader| reader.webhook(it, period)))),
            "Schedule" => given.schedule.map(|it| self.under("schedule", |reader| reader.schedule(*it, period))),
            "Chain" => given.chain.map(|entries| {
                let entry = |(at, it): (usize, Policy)| {
                    let id = if it.id.is_empty() { at.to_string() } else { it.id.clone() };
                    Some(ChainEntry::new(
                        id,
                        self.under(format_args!("chain[{at}]"), |reader| reader.policy(it, period))?,
                    ))
                };
                entries.into_iter().enumerate().map(entry).collect::<Option<_>>().map(Autoscale::Chain)
            }),
            _ => {
                self.checks.fail("type", "must be Buffer, Counter, List, Webhook, Schedule or Chain");
                return None;
            }
        };
        self.checks.require(block.is_some(), given.r#type.to_lowercase(), "is required by the type");
        block.flatten()
    }
}

impl Source {
    pub(in crate::agones) fn autoscaler(&self) -> Result<Translated<ScalerPlan>> {
        let most = |text: &String| {
            let most = text.parse().ok().filter(|most| *most <= DesiredLrp::INSTANCES_MAX);
            let cause = format!("must be a whole number up to {}", DesiredLrp::INSTANCES_MAX);
            most.ok_or_else(|| Error::invalid(format!("metadata.annotations.{MAX_REPLICAS}"), cause))
        };
        let max_instances = self.annotations.get(MAX_REPLICAS).map(most).transpose()?;
        let Translated { value: (fleet_name, policy), warnings } =
            self.translate(|reader, spec: AutoscalerManifest| {
                let period =
                    Duration::from_secs(spec.sync.fixed_interval.seconds.filter(|it| *it > 0).unwrap_or(30).into());
                reader.checks.dotted_id("fleetName", &spec.fleet_name);
                (spec.fleet_name, reader.under("policy", |reader| reader.policy(spec.policy, period)))
            })?;
        let policy = policy.ok_or_else(|| Error::invalid("spec.policy", "is required"))?;
        check(&policy, None).map_err(|error| error.under("spec"))?;
        Ok(Translated { value: ScalerPlan { fleet_name, policy, max_instances }, warnings })
    }
}
