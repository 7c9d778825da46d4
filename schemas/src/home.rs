//! Where a sticky process's indices keep their state.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{PortMapping, is_default};

/// The cell that has the folder of one index of a sticky process. It outlasts the process, and only a move changes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Home {
    /// The process.
    pub process_guid: String,
    /// Which of its instances.
    pub index: u32,
    /// The cell. After a move that named none, it is unset until the index is placed again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cell_id: Option<String>,
    /// Between a move and its next instance, the cell that still has its folder. That comes last when it is placed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moved_from: Option<String>,
    /// Only the cell's own claim or report made this the home. A process that names secrets is not placed there until
    /// a move confirms it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unconfirmed: bool,
    /// An instance has run there, so the cell starts no other while the index's folder is missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_data: bool,
    /// The ports of its last instance. The next one gets them again if they are free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<PortMapping>,
}

impl Home {
    /// What a failed start says if its port was taken, in which case the next instance gets others.
    #[doc(hidden)]
    pub const PORT_TAKEN: &str = "something else on this machine is using port";

    #[doc(hidden)]
    pub fn new(process_guid: &str, index: u32, cell_id: Option<String>) -> Self {
        Self {
            process_guid: process_guid.to_owned(),
            index,
            cell_id,
            moved_from: None,
            unconfirmed: false,
            has_data: false,
            ports: Vec::new(),
        }
    }
}
