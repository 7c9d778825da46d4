//! Desired LRPs: what should run.

mod autoscale;
mod counts;
mod needs;
mod parts;
mod update;
mod version;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use autoscale::*;
pub use counts::{FleetStatus, ProcessCounts};
pub use parts::{Applied, Effect, LogConfig, PortMapping, RestartPolicy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
pub use update::{Portion, UpdatePhase, UpdatePolicy, UpdateStatus};
pub use version::ProcessVersion;

use crate::check::{Checks, NESTING_MAX, TTL_MS_MAX, Validate, json_bytes, nests_deeper_than};
use crate::input::Input;
use crate::{
    Epoch, Error, ErrorCode, Gang, Liveness, Owner, Priority, Readiness, ScaledBy, Selector, ServerTemplate, Strategy,
    Tag, is_default, setters, whole_millis,
};

/// The domain of a record that names none.
pub const DEFAULT_DOMAIN: &str = "default";

const ANNOTATION_BYTES_MAX: usize = 10 * 1024;
const ROUTES_BYTES_MAX: usize = 128 * 1024;
const RECORD_BYTES_MAX: usize = 1024 * 1024;

/// A request to run a number of instances of a process, at indices 0 to `instances - 1`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DesiredLrp {
    /// Names the process: 1 to 128 ASCII letters, digits, `_` or `-`.
    pub process_guid: String,
    /// The group whose freshness lets convergence stop unwanted instances. It cannot change.
    #[serde(default = "default_domain")]
    pub domain: String,
    /// The kind of cell that the process needs.
    pub stack: String,
    /// What a cell does to run one instance. The store accepts anything here, and reads only what placement needs.
    #[schemars(length(min = 1))]
    pub actions: Vec<Value>,
    /// How many instances should run. With a `buffer` or `autoscale` the store sets it, and this is only where it starts.
    #[schemars(range(max = DesiredLrp::INSTANCES_MAX))]
    pub instances: u32,
    /// Memory for each instance.
    #[serde(default)]
    pub memory_mb: u64,
    /// Disk for each instance.
    #[serde(default)]
    pub disk_mb: u64,
    /// CPU for each instance, in thousandths of a core.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu_millis: u64,
    /// The labels that a cell must have to run it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub constraints: Option<Selector>,
    /// Keeps each index on its first cell, with a folder that lasts. That cannot be turned on or off later.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sticky: bool,
    /// Files that the cell writes for each instance and keeps current, by relative path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, String>,
    /// The ports that each instance listens on. A claim takes the host ports that are named, and picks the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortMapping>,
    /// The named range to pick host ports from; `default` if unset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port_range: Option<String>,
    /// Text for the user's router, such as host names; at most 128 KiB in all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<String>,
    /// How the instances' output is labelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<LogConfig>,
    /// Free text; at most 10 KiB.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub annotation: String,
    /// Replaces the default crash back-off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart_policy: Option<RestartPolicy>,
    /// How the planner chooses cells.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strategy: Strategy,
    /// What a cell waits for before it reports an instance as running. For a fleet, only how long it waits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub readiness: Option<Readiness>,
    /// What a cell keeps checking once an instance runs. One that stops answering is replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub liveness: Option<Box<Liveness>>,
    /// Replaces the instances when the definition changes. A fleet does so even without this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub update: Option<Box<UpdatePolicy>>,
    /// How long an instance has between SIGTERM and SIGKILL; 10 seconds by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop_grace_ms: Option<u64>,
    /// Makes the process a gang. That cannot be turned on or off later.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gang: Option<Gang>,
    /// Makes the process a fleet of game servers. That cannot be turned on or off later.
    #[serde(default, skip_serializing_if = "is_default")]
    pub game_server: Option<Box<ServerTemplate>>,
    /// Sets a fleet's count so that this many of its servers are unallocated.
    #[serde(default, skip_serializing_if = "is_default")]
    pub buffer: Option<u32>,
    /// Sets a fleet's count by another policy than a plain `buffer`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub autoscale: Option<Box<Autoscale>>,
    /// What that policy last made of the fleet. The store sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub autoscale_status: Option<Box<AutoscaleStatus>>,
    /// Which of a fleet's servers go first when it scales down. Under `strategy: pack` the cell decides before these do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priorities: Vec<Priority>,
    /// The lowest count that the buffer or the policy may set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_instances: Option<u32>,
    /// The highest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_instances: Option<u32>,
    /// Who owns `instances`, if the user does not. The store sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scaled_by: Option<ScaledBy>,
    /// The key of the record that `scaled_by` speaks of. The store sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scaler: Option<String>,
    /// Changes whenever what a fleet's servers are made from does. The store sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub template_id: Option<Epoch>,
    /// The number of its definition. The store sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<u32>,
    /// The update that is under way, or has failed. The store sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub update_status: Option<Box<UpdateStatus>>,
    /// For each `NAME/KEY` of a secret that it uses, the version of that value, if there has been one. The store sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_versions: BTreeMap<String, Option<Epoch>>,
    /// The object that it is removed with. A write that names none keeps the stored one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owned_by: Option<Box<Owner>>,
    /// The stored version. The store sets it, whatever the caller sends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<Tag>,
}

pub(crate) fn default_domain() -> String {
    DEFAULT_DOMAIN.to_owned()
}

impl DesiredLrp {
    /// The most instances that one process may have.
    pub const INSTANCES_MAX: u32 = 10_000;

    /// One instance in the default domain. It needs at least one [`action`](Self::action) to be valid.
    pub fn new(process_guid: impl Into<String>, stack: impl Into<String>) -> Self {
        Self {
            process_guid: process_guid.into(),
            domain: default_domain(),
            stack: stack.into(),
            actions: Vec::new(),
            instances: 1,
            memory_mb: 0,
            disk_mb: 0,
            cpu_millis: 0,
            constraints: None,
            sticky: false,
            files: BTreeMap::new(),
            ports: Vec::new(),
            port_range: None,
            routes: Vec::new(),
            log: None,
            annotation: String::new(),
            restart_policy: None,
            strategy: Strategy::default(),
            readiness: None,
            liveness: None,
            update: None,
            stop_grace_ms: None,
            gang: None,
            game_server: None,
            buffer: None,
            autoscale: None,
            autoscale_status: None,
            priorities: Vec::new(),
            min_instances: None,
            max_instances: None,
            scaled_by: None,
            scaler: None,
            template_id: None,
            version: None,
            update_status: None,
            secret_versions: BTreeMap::new(),
            owned_by: None,
            tag: None,
        }
    }

    /// Adds an action.
    #[must_use]
    pub fn action(mut self, action: Value) -> Self {
        self.actions.push(action);
        self
    }

    /// Adds a file.
    #[must_use]
    pub fn file(mut self, path: impl Into<String>, text: impl Into<String>) -> Self {
        self.files.insert(path.into(), text.into());
        self
    }

    setters! {
        /// Sets the domain.
        domain: impl Into<String> => domain.into();
        /// Sets how many instances should run.
        instances: u32 => instances;
        /// Sets the memory for each instance.
        memory_mb: u64 => memory_mb;
        /// Sets the disk for each instance.
        disk_mb: u64 => disk_mb;
        /// Sets the CPU for each instance, in thousandths of a core.
        cpu_millis: u64 => cpu_millis;
        /// Sets the labels that a cell must have.
        constraints: Selector => Some(constraints);
        /// Keeps each index on its first cell.
        sticky: bool => sticky;
        /// Sets the ports.
        ports: impl IntoIterator<Item = PortMapping> => ports.into_iter().collect();
        /// Sets the named range to pick host ports from.
        port_range: impl Into<String> => Some(port_range.into());
        /// Sets the routes.
        routes: impl IntoIterator<Item = impl Into<String>> => routes.into_iter().map(Into::into).collect();
        /// Sets how output is labelled.
        log: LogConfig => Some(log);
        /// Sets the annotation.
        annotation: impl Into<String> => annotation.into();
        /// Sets the crash back-off.
        restart_policy: RestartPolicy => Some(restart_policy);
        /// Sets how the planner chooses cells.
        strategy: Strategy => strategy;
        /// Sets what a cell waits for before it reports an instance as running.
        readiness: Readiness => Some(readiness);
        /// Sets what a cell keeps checking once an instance runs.
        liveness: Liveness => Some(Box::new(liveness));
        /// Has the instances replaced when the definition changes.
        update: UpdatePolicy => Some(Box::new(update));
        /// Makes the process a gang.
        gang: Gang => Some(gang);
        /// Makes the process a fleet.
        game_server: ServerTemplate => Some(Box::new(game_server));
        /// Keeps this many of a fleet's servers unallocated.
        buffer: u32 => Some(buffer);
        /// Has a policy set a fleet's count.
        autoscale: Autoscale => Some(Box::new(autoscale));
        /// Sets which of a fleet's servers go first when it scales down.
        priorities: impl IntoIterator<Item = Priority> => priorities.into_iter().collect();
        /// Sets the lowest count that the buffer or the policy may set.
        min_instances: u32 => Some(min_instances);
        /// Sets the highest.
        max_instances: u32 => Some(max_instances);
        /// Has the process removed when this object is deleted. The object must be stored.
        owned_by: impl Into<Owner> => Some(Box::new(owned_by.into()));
    }

    /// Sets how long an instance has between SIGTERM and SIGKILL.
    #[must_use]
    pub fn stop_grace(mut self, grace: Duration) -> Self {
        self.stop_grace_ms = Some(whole_millis(grace));
        self
    }

    /// Whether an instance may stand at `index`. A fleet's count says nothing of its indices.
    pub fn wants(&self, index: u32) -> bool {
        self.game_server.is_some() || index < self.instances
    }

    /// Whether a buffer or a policy sets its count.
    #[doc(hidden)]
    pub fn is_autoscaled(&self) -> bool {
        self.buffer.is_some() || self.autoscale.is_some()
    }

    /// Whether it is a fleet of one server, which is not replaced.
    #[doc(hidden)]
    pub fn runs_once(&self) -> bool {
        self.game_server.as_ref().is_some_and(|template| template.once)
    }

    /// The highest count that a buffer or a policy may set.
    #[doc(hidden)]
    pub fn most_instances(&self) -> u32 {
        self.max_instances.map_or(Self::INSTANCES_MAX, |most| most.min(Self::INSTANCES_MAX))
    }

    /// The count that they set when they ask for `instances`.
    #[doc(hidden)]
    pub fn within_bounds(&self, instances: u32) -> u32 {
        instances.max(self.min_instances.unwrap_or(0)).min(self.most_instances())
    }

    /// How many indices, from 0 on, must always have a record.
    #[doc(hidden)]
    pub fn dense_instances(&self) -> u32 {
        if self.game_server.is_some() { 0 } else { self.instances }
    }

    /// Stands for its version. It is the same in every process.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> Epoch {
        let room = (self.memory_mb, self.disk_mb, &self.ports, &self.port_range);
        // The fields count too, since a daemon of release 0.1.0 changes them and leaves the number.
        let fields = serde_json::json!([
            self.stack,
            self.actions,
            room,
            self.readiness,
            self.game_server,
            self.version_number()
        ]);
        let digest = Sha256::digest(fields.to_string());
        digest.iter().take(8).fold(0, |number, byte| number << 8 | u64::from(*byte)).into()
    }

    /// Who owns `instances`, in words, if the user does not.
    #[doc(hidden)]
    pub fn count_owner(&self) -> Option<String> {
        self.scaled_by.map(|owner| match &self.scaler {
            Some(key) => format!("the {owner} {key}"),
            None if self.autoscale.is_some() => "its autoscale policy".to_owned(),
            None => format!("its {owner}"),
        })
    }

    /// What the user wrote of it, and who owns its count.
    #[doc(hidden)]
    #[must_use]
    pub fn as_given(&self) -> Self {
        let (secret_versions, update_status, autoscale_status) = Default::default();
        Self {
            tag: None,
            template_id: None,
            version: None,
            update_status,
            autoscale_status,
            secret_versions,
            ..self.clone()
        }
    }

    /// What applying this makes of the `stored` record, but for its tag and version. A changed template has no id yet.
    #[doc(hidden)]
    pub fn applied_over(&self, stored: Option<&Self>) -> crate::Result<Self> {
        let scaled_by = self.is_autoscaled().then_some(ScaledBy::Buffer);
        let mut new = Self { scaled_by, scaler: None, ..self.as_given() };
        let Some(old) = stored else { return Ok(new) };
        new.owned_by = new.owned_by.or_else(|| old.owned_by.clone());
        let kind = |lrp: &Self| {
            let plain = if lrp.sticky { "sticky process" } else { "plain process" };
            lrp.game_server.as_ref().map(|_| "fleet").or(lrp.gang.map(|_| "gang")).unwrap_or(plain)
        };
        let conflict =
            |change: String| Err(Error::new(ErrorCode::Conflict, format!("{} is {change} it", old.process_guid)));
        if old.domain != new.domain {
            return conflict(format!("in domain {}, not {}; remove it to move", old.domain, new.domain));
        } else if kind(old) != kind(&new) {
            return conflict(format!("a {}, not a {}; remove it to change", kind(old), kind(&new)));
        }
        if let Some(owner) = old.count_owner().filter(|_| old.scaler.is_some()) {
            if new.is_autoscaled() {
                return conflict(format!("scaled by {owner}, which must let go before a buffer can scale"));
            } else if new.gang.is_some_and(|gang| gang.min_member > old.instances) {
                return conflict(format!("kept under that gang.min_member by {owner}, which must first grow"));
            }
            (new.scaled_by, new.scaler) = (old.scaled_by, old.scaler.clone());
        }
        if new.scaled_by.is_some() {
            new.instances = old.instances;
        }
        new.autoscale_status = old.autoscale_status.clone().filter(|_| new.autoscale.is_some());
        let same_template =
            (&old.stack, &old.actions, old.memory_mb, old.disk_mb, &old.ports, &old.port_range, &old.game_server)
                == (
                    &new.stack,
                    &new.actions,
                    new.memory_mb,
                    new.disk_mb,
                    &new.ports,
                    &new.port_range,
                    &new.game_server,
                );
        new.template_id = old.template_id.filter(|_| same_template);
        Ok(new)
    }

    /// Fails with `Conflict` unless this stored record has the fields of `expected`, and its tag if it has one.
    #[doc(hidden)]
    pub fn must_match(&self, expected: &Self) -> crate::Result<()> {
        if expected.tag.is_none_or(|tag| self.tag == Some(tag)) && self.same_fields(expected) {
            return Ok(());
        }
        Err(Error::new(ErrorCode::Conflict, format!("the process {} has changed; read it again", self.process_guid)))
    }

    /// Whether the two are equal in all but their tags, their version numbers, how far an update has got and what a policy last said.
    pub fn same_fields(&self, other: &Self) -> bool {
        let (update_status, secret_versions) = (self.update_status.clone(), self.secret_versions.clone());
        let (tag, version, autoscale_status) = (self.tag, self.version, self.autoscale_status.clone());
        *self == Self { tag, version, update_status, autoscale_status, secret_versions, ..other.clone() }
    }
}

impl Validate for DesiredLrp {
    fn check(&self, checks: &mut Checks) {
        checks
            .id("process_guid", &self.process_guid)
            .dotted_id("domain", &self.domain)
            .name("stack", &self.stack)
            .require(!self.actions.is_empty(), "actions", "must hold at least one action")
            .range("instances", self.instances, 0..=Self::INSTANCES_MAX.into())
            .include(self.ports.as_slice())
            .optional_id("port_range", &self.port_range)
            .bytes("routes", self.routes.iter().map(String::len).sum(), ROUTES_BYTES_MAX)
            .bytes("annotation", self.annotation.len(), ANNOTATION_BYTES_MAX);
        let mut named = BTreeSet::new();
        for (position, port) in self.ports.iter().enumerate() {
            let first = port.host_port.is_none_or(|host_port| named.insert(host_port));
            checks.require(first, format_args!("ports[{position}].host_port"), "is an earlier entry's too");
        }
        if let Some(log) = &self.log {
            checks.nested("log", log);
        }
        if let Some(policy) = &self.restart_policy {
            checks.nested("restart_policy", policy);
        }
        if let Some(owner) = &self.owned_by {
            checks.nested("owned_by", &owner.key);
        }
        self.check_how_it_runs(checks);
        crate::template::check_files(&self.files, checks);
        // The record and its list of actions are the first two levels.
        if self.actions.iter().any(|action| nests_deeper_than(action, NESTING_MAX - 2)) {
            checks.fail("actions", format!("make the record nest more than {NESTING_MAX} levels deep"));
        } else if let bytes = json_bytes(self)
            && bytes > RECORD_BYTES_MAX
        {
            let field = if json_bytes(&self.files) > bytes / 2 { "files" } else { "actions" };
            checks.fail(field, format!("make the record {bytes} bytes long; the limit is {RECORD_BYTES_MAX}"));
        }
    }
}

impl DesiredLrp {
    fn check_how_it_runs(&self, checks: &mut Checks) {
        let (most, is_fleet) = (u64::from(Self::INSTANCES_MAX), self.game_server.is_some());
        checks.range("stop_grace_ms", self.stop_grace_ms.unwrap_or(0), 0..=TTL_MS_MAX);
        if let Some(readiness) = &self.readiness {
            checks.nested("readiness", readiness).require(
                !is_fleet || (readiness.port.is_none() && readiness.http_path.is_none()),
                "readiness",
                "takes only timeout_ms in a fleet, whose servers say when they are ready",
            );
            checks.require(
                is_fleet || readiness.port_among(&self.ports).is_some(),
                "readiness.port",
                "must be one of the process's ports",
            );
        }
        if let Some(liveness) = &self.liveness {
            let has_port = is_fleet || liveness.port_among(&self.ports).is_some();
            checks
                .nested("liveness", &**liveness)
                .require(!is_fleet, "liveness", "is not for a fleet, whose servers ping; see game_server.health")
                .require(has_port, "liveness.port", "must be one of the process's ports");
        }
        if let Some(update) = &self.update {
            checks.nested("update", &**update);
        }
        if self.sticky {
            let may_stop_first = self.update.as_ref().is_none_or(|update| update.may_make_room());
            let cause = "must be above 0 for a sticky process, whose old instance stops before the new one starts";
            checks.require(!is_fleet && self.gang.is_none(), "sticky", "is not for a fleet or a gang");
            checks.require(may_stop_first, "update.max_unavailable", cause);
        }
        if let Some(gang) = self.gang {
            let fits = (1..=self.instances).contains(&gang.min_member);
            checks.require(fits, "gang.min_member", "must be 1 to instances").require(
                !is_fleet,
                "gang",
                "is not for a fleet",
            );
            checks.range("gang.timeout_ms", gang.timeout_ms, 0..=TTL_MS_MAX);
            checks.require(!gang.requeue || gang.timeout_ms > 0, "gang.requeue", "needs a timeout_ms above 0");
        }
        self.game_server.iter().for_each(|template| template.check_with(&self.ports, checks));
        checks.require(is_fleet || self.buffer.is_none(), "buffer", "needs a game_server").range(
            "buffer",
            self.buffer.unwrap_or(0),
            0..=most,
        );
        if let Some(policy) = &self.autoscale {
            checks.require(is_fleet, "autoscale", "needs a game_server");
            checks.require(self.buffer.is_none(), "buffer", "is the short form of autoscale, so give only one of them");
            checks.under("autoscale", |checks| policy.check_for(self.game_server.as_deref(), checks));
        }
        let is_several = self.instances > 1 || self.is_autoscaled();
        checks.require(!(self.runs_once() && is_several), "game_server.once", "is only for a fleet of one");
        checks.include(self.priorities.as_slice());
        checks.require(is_fleet || self.priorities.is_empty(), "priorities", "needs a game_server");
        let highest = self.max_instances.map_or(most, u64::from);
        for (field, bound, most) in
            [("max_instances", self.max_instances, most), ("min_instances", self.min_instances, highest)]
        {
            checks.require(self.is_autoscaled() || bound.is_none(), field, "needs a buffer, or autoscale").range(
                field,
                bound.unwrap_or(0),
                0..=most,
            );
        }
    }
}

/// Validates the two sides of a compare-and-swap.
pub fn validate_change(before: Option<&DesiredLrp>, after: Option<&DesiredLrp>) -> crate::Result<()> {
    let mut checks = Checks::default();
    match (before, after) {
        (None, None) => &mut checks,
        (Some(before), None) => checks.id("process_guid", &before.process_guid),
        (None, Some(after)) => checks.include(after),
        (Some(before), Some(after)) => checks
            .include(after)
            .require(before.process_guid == after.process_guid, "process_guid", "must be the same on both sides")
            .require(before.domain == after.domain, "domain", "must be the same on both sides"),
    }
    .finish()
}

impl Input for DesiredLrp {
    fn stand_in() -> Self {
        Self::new("x", "x").ports([PortMapping::new(80)]).action(Value::Null)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn bad_fields(lrp: &DesiredLrp) -> Vec<String> {
        lrp.validate().err().iter().flat_map(|error| error.fields()).map(|bad| bad.field.clone()).collect()
    }

    #[test]
    fn each_limit_admits_its_bound_and_refuses_one_more() {
        let nested = |levels: usize| (0..levels).fold(json!(1), |inner, _| json!([inner]));
        let sized = |extra: usize| {
            DesiredLrp::stand_in()
                .instances(10_000 + extra as u32)
                .annotation("a".repeat(10 * 1024 + extra))
                .routes(["r".repeat(64 * 1024), "r".repeat(64 * 1024 + extra)])
                .ports([PortMapping::new(1).host_port(1 - extra as u16)])
                .restart_policy(RestartPolicy::default().longest_wait(Duration::from_millis(30_000 - extra as u64)))
                .action(nested(30 + extra))
        };
        assert_eq!(bad_fields(&sized(0)), [""; 0]);
        assert_eq!(
            bad_fields(&sized(1)),
            ["instances", "ports[0].host_port", "routes", "annotation", "restart_policy.longest_wait_ms", "actions"]
        );
        assert_eq!(bad_fields(&DesiredLrp::stand_in().action(json!("a".repeat(1024 * 1024)))), ["actions"]);
    }
}
