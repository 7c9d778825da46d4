//! What a runtime says about a server's workload.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checks, Validate};
use crate::input::Input;
use crate::{Epoch, is_default, named_enum, setters};

named_enum! {
    /// How far the process behind a server has got.
    WorkloadPhase {
        /// It is about to start. Report this first, and start nothing if the report fails.
        Pending = "pending",
        /// It runs.
        Running = "running",
        /// It ended well.
        Succeeded = "succeeded",
        /// It ended badly.
        Failed = "failed",
        /// The runtime cannot tell.
        Unknown = "unknown",
        /// It no longer exists.
        Gone = "gone",
    }
}

/// What a runtime says about a server's workload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WorkloadReport {
    /// How far it has got.
    pub phase: WorkloadPhase,
    /// The server's uid, so that a late report cannot fall on a later server of the same name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: Option<Epoch>,
    /// Where it runs. Needed if the server has no cell yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cell_id: Option<String>,
    /// Its address. The default is its cell's host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<String>,
    /// The image that it runs. If that is not the one wanted now, `running` counts as `pending`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// The `server` container has ended, though others run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server_ended: bool,
}

impl WorkloadReport {
    /// A report of just the phase.
    pub fn new(phase: WorkloadPhase) -> Self {
        Self { phase, uid: None, cell_id: None, address: None, image: None, server_ended: false }
    }

    setters! {
        /// Ties the report to one server's uid.
        uid: impl Into<Option<Epoch>> => uid.into();
        /// Sets the cell.
        cell_id: impl Into<String> => Some(cell_id.into());
        /// Sets the address.
        address: impl Into<String> => Some(address.into());
        /// Sets the image that it runs.
        image: impl Into<String> => Some(image.into());
        /// Says that the `server` container has ended.
        server_ended: bool => server_ended;
    }
}

impl Validate for WorkloadReport {
    fn check(&self, checks: &mut Checks) {
        checks.optional_id("cell_id", &self.cell_id).name("address", self.address.as_deref().unwrap_or("x"));
    }
}

impl Input for WorkloadReport {
    fn stand_in() -> Self {
        Self::new(WorkloadPhase::Pending)
    }
}
