//! Stop requests.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checks, Validate};
use crate::input::Input;

/// Asks a cell to stop one instance. It expires unless renewed or resolved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StopRequest {
    /// The process.
    pub process_guid: String,
    /// Which of its instances.
    pub index: u32,
    /// The instance to stop.
    pub instance_guid: String,
    /// The instance's cell. The store copies it from the actual LRP, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cell_id: Option<String>,
    /// The instance's domain. The store copies it from the actual LRP, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
}

impl StopRequest {
    /// A request to stop one instance.
    pub fn new(process_guid: impl Into<String>, index: u32, instance_guid: impl Into<String>) -> Self {
        let (process_guid, instance_guid) = (process_guid.into(), instance_guid.into());
        Self { process_guid, index, instance_guid, cell_id: None, domain: None }
    }
}

impl Validate for StopRequest {
    fn check(&self, checks: &mut Checks) {
        checks.id("process_guid", &self.process_guid).id("instance_guid", &self.instance_guid);
        for (field, id) in [("cell_id", &self.cell_id), ("domain", &self.domain)] {
            if let Some(id) = id {
                checks.dotted_id(field, id);
            }
        }
    }
}

impl Input for StopRequest {
    fn stand_in() -> Self {
        Self::new("x", 0, "x")
    }
}
