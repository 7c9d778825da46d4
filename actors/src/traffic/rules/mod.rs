//! The rules of routes and rollouts.

pub(super) mod calls;
pub(super) mod plan;
pub(super) mod routes;
pub(super) mod sizes;
mod steps;

use trimtab_schemas::stored::Key;

/// A route or rollout, for a message.
pub(super) fn called(key: &Key) -> String {
    format!("the {}", key.to_string().replacen('/', " ", 1))
}
