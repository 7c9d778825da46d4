//! Domain freshness.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checks, TTL_MS_MAX, Validate};
use crate::input::Input;

/// A fresh domain: its owner promises that its desired LRPs are complete.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Domain {
    /// Names the domain.
    pub name: String,
    /// How long the promise lasts from when it was last made; 0 is for ever.
    pub ttl_ms: u64,
}

impl Domain {
    #[doc(hidden)]
    pub fn new(name: impl Into<String>, ttl: Duration) -> Self {
        Self { name: name.into(), ttl_ms: whole_millis(ttl) }
    }
}

/// Rounds up, so that a short time never turns into 0, which means for ever.
pub fn whole_millis(time: Duration) -> u64 {
    u64::try_from(time.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

impl Validate for Domain {
    fn check(&self, checks: &mut Checks) {
        checks.dotted_id("name", &self.name).range("ttl_ms", self.ttl_ms, 0..=TTL_MS_MAX);
    }
}

impl Input for Domain {
    fn stand_in() -> Self {
        Self::new("x", Duration::ZERO)
    }
}
