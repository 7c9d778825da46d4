//! A Fleet as a process.

use std::time::Duration;

use ring::digest::{SHA256, digest};
use serde::Deserialize;

use super::pod::Identity;
use super::server::{ServerManifest, Spread};
use super::{Source, Translated, process_guid};
use crate::agones::allocation::Reader;
use crate::agones::view::FLEET_LABEL;
use crate::agones::wire::allocation as wire;
use crate::{DesiredLrp, Labels, Portion, Result, ServerUpdate, UpdatePolicy};

const SET_LABEL: &str = "agones.dev/gameserverset";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FleetManifest {
    #[serde(default)]
    replicas: u32,
    #[serde(default)]
    scheduling: Spread,
    #[serde(default)]
    strategy: Strategy,
    #[serde(default)]
    allocation_overflow: wire::Metadata,
    #[serde(default)]
    priorities: Vec<wire::Priority>,
    template: Template,
}

#[derive(Deserialize)]
struct Template {
    #[serde(default)]
    metadata: wire::Metadata,
    spec: ServerManifest,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    r#type: StrategyType,
    rolling_update: Rolling,
}

#[derive(Default, Deserialize, PartialEq)]
enum StrategyType {
    #[default]
    RollingUpdate,
    Recreate,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rolling {
    max_surge: Option<Portion>,
    max_unavailable: Option<Portion>,
}

pub(in crate::agones) struct FleetPlan {
    pub(in crate::agones) process: DesiredLrp,
    /// What is set on the matches that the fleet no longer wants.
    pub(in crate::agones) overflow: ServerUpdate,
}

impl Reader {
    /// Agones neither waits for a new server to prove itself, nor goes back by itself.
    fn update_policy(&mut self, given: &Strategy) -> UpdatePolicy {
        let policy = UpdatePolicy::default().min_ready(Duration::ZERO).auto_revert(false);
        if given.r#type == StrategyType::Recreate {
            // The one extra server shows that the build works, even if every other is in a match.
            return policy.max_surge(1).max_unavailable(Portion::Percent(100));
        }
        let mut portion = |field: &str, given: Option<Portion>| {
            let portion = given.unwrap_or(Portion::Percent(25));
            let is_sound = matches!(portion, Portion::Count(1..) | Portion::Percent(1..=99));
            self.checks.require(
                is_sound,
                format_args!("strategy.rollingUpdate.{field}"),
                "must be at least 1, or 1% to 99%",
            );
            portion
        };
        let Rolling { max_surge, max_unavailable } = given.rolling_update;
        policy.max_surge(portion("maxSurge", max_surge)).max_unavailable(portion("maxUnavailable", max_unavailable))
    }
}

fn set_all(all: Labels) -> std::collections::BTreeMap<String, Option<String>> {
    all.into_iter().map(|(key, value)| (key, Some(value))).collect()
}

impl Source {
    /// Names the generation of a Fleet's template. Any change of the template changes this, and so replaces the servers.
    fn set_name(&self) -> String {
        let mut template = self.spec["template"].clone();
        template.sort_all_objects();
        let hash = digest(&SHA256, template.to_string().as_bytes());
        hash.as_ref().iter().take(4).fold(format!("{}-", self.name), |name, byte| format!("{name}{byte:02x}"))
    }

    pub(in crate::agones) fn fleet(&self) -> Result<Translated<FleetPlan>> {
        let translated = self.translate(|reader, spec: FleetManifest| {
            let wire::Metadata { mut labels, annotations } = spec.template.metadata;
            labels.extend([(FLEET_LABEL.to_owned(), self.name.clone()), (SET_LABEL.to_owned(), self.set_name())]);
            let guid = &process_guid(&self.namespace, &self.name);
            let identity = Identity { guid, namespace: &self.namespace, name: None };
            let process =
                reader.under("template.spec", |it| it.server(&spec.template.spec, identity, (labels, annotations)));
            let process = process.instances(spec.replicas).strategy(spec.scheduling.into());
            let process =
                process.update(reader.update_policy(&spec.strategy)).priorities(reader.priorities(spec.priorities));
            let mut overflow = ServerUpdate::new();
            overflow.labels = set_all(spec.allocation_overflow.labels);
            overflow.annotations = set_all(spec.allocation_overflow.annotations);
            reader.checks.nested("allocationOverflow", &overflow).range(
                "replicas",
                spec.replicas,
                0..=DesiredLrp::INSTANCES_MAX.into(),
            );
            FleetPlan { process, overflow }
        })?;
        self.must_run(&translated.value.process).map(|()| translated)
    }
}
