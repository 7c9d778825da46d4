//! The bodies and queries that are not records.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_schemas::check::{Checks, Validate};
use trimtab_schemas::input::{self, Input};

use crate::{
    Cursor, Destination, Epoch, Error, Evacuation, FieldError, HeaderRule, MirrorRule, PortMapping, Result,
    WatchOptions,
};

/// Declares inputs whose values the store itself validates.
macro_rules! plain_inputs {
    ($($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* })+) => {$(
        $(#[$meta])*
        #[derive(Default, Serialize, Deserialize, JsonSchema)]
        pub(super) struct $name {
            $($(#[$field_meta])* pub(super) $field: $type,)*
        }

        impl Validate for $name {
            fn check(&self, _: &mut Checks) {}
        }

        impl Input for $name {
            fn stand_in() -> Self {
                Self::default()
            }
        }
    )+};
}

plain_inputs! {
    Nothing {}

    OverviewQuery {
        /// Only what has this text in its name.
        #[serde(default)]
        search: String,
    }

    DetailQuery {
        /// What sort of thing it is.
        kind: super::page::data::Subject,
        /// Its name, after its namespace and a slash if it has one.
        name: String,
    }

    /// A rollout's new weights.
    Weights {
        /// The canary's.
        weight: i32,
        /// Further services'.
        #[serde(default)]
        extras: Vec<Destination>,
    }

    /// A rule of one kind. One with no matches removes the rule of its name.
    RuleChange {
        header: Option<HeaderRule>,
        mirror: Option<MirrorRule>,
    }

    /// How far to promote.
    Promotion {
        /// Skip all the steps that are left.
        #[serde(default)]
        full: bool,
        /// Only if the rollout is at this step, counting from 0.
        step: Option<u32>,
    }

    /// Where to go back to.
    Undo {
        /// The version. The default is the last one that was different and did not fail.
        to: Option<u32>,
    }

    /// Where a sticky index is to go.
    Move {
        /// The cell. Without it, the planner chooses.
        to: Option<String>,
    }
    /// Where a task is to run.
    TaskPlace {
        /// The cell.
        cell_id: String,
    }
    RouterQuery {
        /// Names the router that asks, so that planned stops and rollouts wait for it. That needs the role `router` or `admin`.
        router: Option<String>,
    }

    /// A new count.
    Scale {
        /// How many instances should run.
        instances: u32,
    }

    /// A new count for an object.
    Replicas {
        /// What `ReviseReplica` gets.
        replicas: u32,
    }

    /// What a cell or scheduler says about an index. Each route uses the fields that it needs.
    ActualReport {
        /// The caller's instance.
        instance_guid: Option<String>,
        /// The caller's cell.
        cell_id: Option<String>,
        /// Where the running instance can be reached.
        host: Option<String>,
        /// Its ports.
        ports: Option<Vec<PortMapping>>,
        /// The domain of a record that a run report creates.
        domain: Option<String>,
        /// Why it crashed, or could not be placed. The first 1,024 bytes are kept.
        reason: Option<String>,
    }

    /// A call on a pool. Each route uses the fields that it needs.
    PoolRequest {
        /// The owner.
        ref_id: String,
        /// The holder.
        id: String,
        /// How many ports to allocate.
        count: Option<u32>,
        /// They must be adjacent.
        #[serde(default)]
        contiguous: bool,
        /// The ports to record as used. A release frees the recorded ports, whatever this says.
        ports: Option<Vec<u16>>,
    }

    /// A sign of health.
    Ping {
        /// The server's uid, so that an old process cannot keep a later server of the same name healthy.
        uid: Option<Epoch>,
    }

    /// How long to set a server aside.
    Reservation {
        /// 0 means until further notice.
        duration_ms: u64,
    }

    /// Which allocation to end.
    Release {
        /// The key that it was made with.
        request_key: String,
    }

    /// A unit's new status.
    NewStatus {
        /// Its name, such as `Pending` or `PendingStatus`, or its number.
        status: Value,
    }

    ReplacesQuery {
        /// Delete this one in the same write: a member's uid, or a group's `namespace/name`.
        replaces: Option<String>,
    }

    ConvergeQuery {
        /// Look only at LRPs.
        #[serde(default)]
        lrps_only: bool,
        /// Report what would be done, and write nothing.
        #[serde(default)]
        dry_run: bool,
    }

    EndCellQuery {
        /// Delete the cell's record and taints too.
        #[serde(default)]
        forget: bool,
    }

    EventsQuery {
        /// Start after this cursor or listing revision. A `Last-Event-ID` header overrides it.
        after: Option<Cursor>,
        /// Start with the current records, and send them again instead of failing when history is lost.
        #[serde(default)]
        snapshot: bool,
        /// Only these kinds, separated by commas.
        kinds: Option<String>,
        /// Only this process.
        process_guid: Option<String>,
        /// Only this domain.
        domain: Option<String>,
        /// Only this cell.
        cell_id: Option<String>,
        /// Only this namespace.
        namespace: Option<String>,
        /// Only records of this name.
        name: Option<String>,
        /// Only objects of this `apiVersion`, and interpreters of them.
        api_version: Option<String>,
        /// Only objects of this `kind`, and interpreters of them.
        kind: Option<String>,
        /// Only objects, interpreters and game servers whose labels match, before the change or after it.
        labels: Option<crate::Selector>,
    }
}

impl ActualReport {
    /// Decodes a report that must have the `required` fields.
    pub(super) fn decode(body: Value, required: &[&str]) -> Result<Self> {
        let missing = required.iter().filter(|field| body.is_object() && body[**field].is_null());
        let mut faults: Vec<FieldError> = missing.map(|field| FieldError::new(*field, "is required")).collect();
        match input::decode(body) {
            Ok(report) if faults.is_empty() => return Ok(report),
            Ok(_) => {}
            Err(error) => faults.extend_from_slice(error.fields()),
        }
        Err(Error::invalid_fields(faults))
    }
}

impl EventsQuery {
    pub(super) fn into_options(self) -> Result<WatchOptions> {
        let kinds = self.kinds.iter().flat_map(|kinds| kinds.split(',')).map(|kind| kind.trim().parse());
        let kinds = kinds.collect::<Result<Vec<_>>>().map_err(|error| Error::invalid("kinds", error.detail()))?;
        let mut options = WatchOptions::new().snapshot(self.snapshot).kinds(kinds);
        options.after = self.after;
        options.process_guid = self.process_guid;
        options.domain = self.domain;
        options.cell_id = self.cell_id;
        options.namespace = self.namespace;
        options.name = self.name;
        (options.api_version, options.kind, options.labels) = (self.api_version, self.kind, self.labels);
        Ok(options)
    }
}

/// What a draining cell must do with an instance.
#[derive(Serialize, JsonSchema)]
pub(super) struct EvacuationAnswer {
    pub(super) answer: Evacuation,
}

/// What a holder has after a call on a pool.
#[derive(Serialize, JsonSchema)]
pub(super) struct PoolAnswer {
    /// Ascending.
    pub(super) ports: Vec<u16>,
}

/// What the store made of a census.
#[derive(Serialize, JsonSchema)]
pub(super) struct Confirmed {
    /// Whether those are exactly the instances that it lists as running on the cell.
    pub(super) confirmed: bool,
}

/// What resuming did.
#[derive(Serialize, JsonSchema)]
pub(super) struct Resumed {
    /// Whether any lost route was still missing.
    pub(super) resumed: bool,
}

/// What a rotation did.
#[derive(Serialize, JsonSchema)]
pub(super) struct Rotated {
    /// How many secrets it encrypted again.
    pub(super) rotated: u64,
}

/// What became of a batch of lines.
#[derive(Serialize, JsonSchema)]
pub(super) struct Taken {
    /// If not, the reader is behind, so send the batch again later.
    pub(super) taken: bool,
}

/// What a pass of placement did.
#[derive(Serialize, JsonSchema)]
pub(super) struct Placed {
    /// How many instances it found cells for.
    pub(super) placed: u64,
}

/// The server is up, or ready.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Health2")] // Generated clients already know it by that name.
pub(super) struct Probe {
    /// Always `ok`.
    pub(super) status: &'static str,
}
