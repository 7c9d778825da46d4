//! What the engine needs to know of an embedder's choices.

use std::sync::Arc;

use trimtab_schemas::check::{Checks, Validate};
use trimtab_schemas::{Limits, Timing};

use crate::backend::Backend;
use crate::clock::{Clock, SystemClock};

#[derive(Clone)]
pub struct Settings {
    /// Names this process in `status`.
    pub name: String,
    /// Create the store if there is none.
    pub create: bool,
    /// Stand for the built-in duties.
    pub converge: bool,
    /// Compact history; unset means only on a backend that nobody else uses.
    pub compact: Option<bool>,
    pub timing: Timing,
    pub limits: Limits,
    /// The time that rules see.
    pub clock: Arc<dyn Clock>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: format!("pid-{}", std::process::id()),
            create: true,
            converge: false,
            compact: None,
            timing: Timing::default(),
            limits: Limits::default(),
            clock: Arc::new(SystemClock),
        }
    }
}

impl Settings {
    pub(crate) fn compacts(&self, backend: &dyn Backend) -> bool {
        self.compact.unwrap_or(backend.traits().exclusive)
    }
}

impl Validate for Settings {
    fn check(&self, checks: &mut Checks) {
        checks.name("name", &self.name).include(&self.timing).include(&self.limits);
    }
}
