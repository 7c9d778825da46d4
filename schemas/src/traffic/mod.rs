//! Routes, and the rollouts that move their traffic.

mod edit;
mod pattern;
mod publishing;
mod resolve;
mod rollout;
mod route;
mod router;
mod rule;
mod status;
mod step;

pub use edit::{Destination, RouteEdit, Verification};
pub use publishing::Exposure;
pub use resolve::Resolution;
pub use rollout::{OpenshiftTrafficRouting, Rollout, RouteRef, STORE_ROUTER};
pub use route::{Route, RouteBackend, is_host_name};
pub use router::NamedRouter;
pub use rule::{HeaderMatch, HeaderRule, MirrorMatch, MirrorRule, RouteRule, StringMatch};
use serde_json::Value;
pub use status::{ProcessSize, Publication, RolloutPhase, RolloutStatus, Split, Verdict};
pub use step::{CanaryScale, Judgement, Pause, Step, StepDuration};

use crate::check::{Checks, NESTING_MAX, json_bytes, nests_deeper_than};

/// The highest weight, as in OpenShift.
const WEIGHT_MAX: i32 = 256;
/// The most backends beside the primary, as in OpenShift.
const ALTERNATES_MAX: usize = 3;

fn hundred() -> i32 {
    100
}

/// Bounds users' free-form JSON in size, and in depth: a record that nests too deeply could not be read back.
fn check_free_form<'a>(
    checks: &mut Checks,
    field: &str,
    values: impl IntoIterator<Item = &'a Value>,
    bytes_max: usize,
) {
    let values: Vec<&Value> = values.into_iter().collect();
    if values.iter().any(|value| nests_deeper_than(value, NESTING_MAX / 2)) {
        checks.fail(field, format!("must nest at most {} levels deep", NESTING_MAX / 2));
    } else {
        checks.bytes(field, json_bytes(&values), bytes_max);
    }
}

/// The position of the first item that equals an earlier one.
fn first_repeat<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Option<usize> {
    let mut seen = Vec::new();
    items.into_iter().position(|item| {
        let repeats = seen.contains(&item);
        seen.push(item);
        repeats
    })
}
