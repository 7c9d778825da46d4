//! A process's definition, and the versions of it that are kept.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DesiredLrp, UpdatePhase, UpdatePolicy, UpdateStatus};
use crate::{ActualLrp, Timestamp, is_default};

/// One of a process's last ten definitions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProcessVersion {
    /// Its number. A definition that comes back has its old number again.
    pub version: u32,
    /// When another took its place, in Unix nanoseconds. The current version has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaced_at: Option<Timestamp>,
    /// Why the update to it failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<String>,
    /// The process as it last stood under this version.
    pub process: DesiredLrp,
}

impl ProcessVersion {
    #[doc(hidden)]
    pub fn of(process: &DesiredLrp) -> Self {
        let stalled = process.update_status.as_ref().filter(|status| status.phase == UpdatePhase::Stalled);
        Self {
            version: process.version_number(),
            replaced_at: None,
            failure: stalled.and_then(|status| status.failure.clone()),
            process: DesiredLrp { update_status: None, ..process.clone() },
        }
    }
}

/// Declares the fields that an instance is started from, and which only a new instance can take up.
macro_rules! definition {
    ($($field:ident),+) => {
        #[doc(hidden)]
        impl DesiredLrp {
            /// The names of the fields in which two definitions differ.
            pub fn changed_fields(&self, other: &Self) -> Vec<&'static str> {
                [$((self.$field != other.$field).then_some(stringify!($field))),+].into_iter().flatten().collect()
            }

            /// This process, as it would be under the definition and version of `other`.
            #[must_use]
            pub fn defined_as(&self, other: &Self) -> Self {
                Self {
                    $($field: Clone::clone(&other.$field),)+
                    version: other.version,
                    template_id: other.template_id,
                    ..self.clone()
                }
            }
        }
    };
}

definition!(
    stack,
    actions,
    files,
    memory_mb,
    disk_mb,
    cpu_millis,
    constraints,
    ports,
    port_range,
    readiness,
    liveness,
    stop_grace_ms,
    game_server
);

impl DesiredLrp {
    /// Whether the instance that holds `record` was started from another version than this.
    pub fn outdates(&self, record: &ActualLrp) -> bool {
        let has_other_template = self.game_server.is_some() && record.template_id != self.template_id;
        record.instance_guid.is_some() && (record.version_number() != self.version_number() || has_other_template)
    }
}

#[doc(hidden)]
impl DesiredLrp {
    /// What release 0.1.0 stored has no number, and counts as the first version.
    pub fn version_number(&self) -> u32 {
        self.version.unwrap_or(1)
    }

    /// The update that is under way.
    pub fn updating(&self) -> Option<&UpdateStatus> {
        self.update_status.as_deref().filter(|status| status.phase != UpdatePhase::Reverted)
    }

    /// Whether a change of its definition replaces its instances.
    pub fn rolls(&self) -> bool {
        self.update.is_some() || self.game_server.is_some()
    }

    /// A process that has not asked for `update` is never reverted, and its fleet's servers need no time to prove themselves.
    pub fn policy(&self) -> UpdatePolicy {
        let implied = UpdatePolicy::default().auto_revert(false);
        let min_ready_ms = if self.game_server.is_some() { 0 } else { implied.min_ready_ms };
        let policy = self.update.as_deref().copied().unwrap_or(UpdatePolicy { min_ready_ms, ..implied });
        if self.sticky { policy.max_surge(0) } else { policy }
    }

    /// Whether `record` was found running in this fleet after the store was lost. Nobody knows whether it is in a match.
    pub fn has_lost_server_of(&self, record: &ActualLrp) -> bool {
        self.game_server.is_some() && record.instance_guid.is_some() && record.server_namespace.is_none()
    }

    /// The version that the next holder of `record` is to run.
    pub fn version_for(&self, record: &ActualLrp) -> u32 {
        let unproved = self.updating().filter(|status| !status.is_proved() && !record.trial);
        unproved.and_then(|status| status.good_version).unwrap_or(self.version_number())
    }
}
