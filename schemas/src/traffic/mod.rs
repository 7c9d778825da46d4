//! Routes, and the rollouts that move their traffic.

mod edit;
mod pattern;
mod resolve;
mod rollout;
mod route;
mod rule;
mod status;
mod step;

pub use edit::{Destination, RouteEdit, Verification};
pub use resolve::Resolution;
pub use rollout::{OpenshiftTrafficRouting, Rollout, RouteRef, STORE_ROUTER};
pub use route::{Route, RouteBackend, is_host_name};
pub use rule::{HeaderMatch, HeaderRule, MirrorMatch, MirrorRule, RouteRule, StringMatch};
pub use status::{ProcessSize, RolloutPhase, RolloutStatus, Split, Verdict};
pub use step::{CanaryScale, Judgement, Pause, Step, StepDuration};

/// The highest weight, as in OpenShift.
const WEIGHT_MAX: i32 = 256;
/// The most backends beside the primary, as in OpenShift.
const ALTERNATES_MAX: usize = 3;

fn hundred() -> i32 {
    100
}

/// How long `value` is as JSON.
fn encoded_bytes(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |bytes| bytes.len())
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
