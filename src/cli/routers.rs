//! `trimtab resume-routing`, and the warnings of what a command does to routes.

use trimtab::describe::layout::joined;
use trimtab::{Query, Route, json};

use super::Context;
use super::failure::Outcome;
use super::output::complain;

pub(super) async fn resume(context: &Context) -> Outcome {
    let resumed = context.client.resume_routing().await?;
    let text =
        if resumed { "routers now get the routes that the store has" } else { "no routes were being waited for" };
    context.format.show(&json!({"resumed": resumed}), |_| text.to_owned())
}

/// Names the routes that send requests to any of these processes, which are left with no instance to take them.
///
/// The command's own work is done, so a listing that fails must not fail it.
pub(super) async fn warn_of_routes_to(context: &Context, guids: &[&str], what_happened: &str) {
    if guids.is_empty() {
        return;
    }
    let routes = context.client.list_routes(&Query::all()).await.map(|listing| listing.items).unwrap_or_default();
    for guid in guids {
        let broken = joined(routes.iter().filter(|route: &&Route| route.processes().any(|process| process == *guid)));
        if !broken.is_empty() {
            complain(
                "warning",
                &format!("{guid} {what_happened}, and these routes still send requests to it: {broken}"),
            );
        }
    }
}
