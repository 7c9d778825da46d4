//! The API's routes for rollouts, and for the routes that they steer.

use hyper::Method;
use serde_json::{Map, Value};

use super::{Route, resources, route};
use crate::server::bodies::{Promotion, Resumed, RouterQuery, RuleChange, Weights};
use crate::server::handlers::traffic;
use crate::server::tokens::Role;
use crate::{NamedRouter, Rollout, Verdict};

pub(super) fn routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/v1/traefik", traffic::traefik)
            .is("traefik_configuration", "Read every route as the configuration of Traefik's HTTP provider")
            .also(&[Role::Router])
            .query::<RouterQuery>()
            .gives::<Map<String, Value>>(200),
        route(Method::POST, "/v1/traefik/resume", traffic::resume)
            .is(
                "resume_routing",
                "Give up the routes that an emptied backend lost, so that routers get documents again",
            )
            .gives::<Resumed>(200),
        route(Method::GET, "/v1/routers", traffic::list_routers)
            .is("list_routers", "List the routers that have named themselves")
            .lists::<NamedRouter>(&["name"]),
        route(Method::DELETE, "/v1/routers/{name}", traffic::delete_router)
            .is("delete_router", "Stop waiting for a router until it next polls")
            .gives_nothing(204),
        route(Method::POST, "/v1/rollouts/{namespace}/{name}/undo", traffic::undo)
            .deploys()
            .is("undo_rollout", "Abort a rollout, or go straight back from its promotion")
            .gives::<Rollout>(200),
        resources::delete::<Rollout>().is("delete_rollout", "Delete a rollout, and leave its weights as they are"),
        route(Method::POST, "/v1/rollouts/{namespace}/{name}/weight", traffic::set_weight)
            .deploys()
            .is("set_rollout_weight", "Set the weights of a rollout with no steps")
            .takes::<Weights>()
            .gives::<Rollout>(200),
        route(Method::POST, "/v1/rollouts/{namespace}/{name}/rule", traffic::set_rule)
            .deploys()
            .is("set_rollout_rule", "Set or remove a rule of a rollout with no steps")
            .takes::<RuleChange>()
            .gives::<Rollout>(200),
        route(Method::POST, "/v1/rollouts/{namespace}/{name}/promote", traffic::promote)
            .deploys()
            .is("promote_rollout", "End a pause or a judged step, or skip all the steps")
            .takes::<Promotion>()
            .gives::<Rollout>(200),
        route(Method::POST, "/v1/rollouts/{namespace}/{name}/abort", traffic::abort)
            .deploys()
            .is("abort_rollout", "Send the traffic back to the stable service")
            .gives::<Rollout>(200),
        route(Method::POST, "/v1/rollouts/{namespace}/{name}/retry", traffic::retry)
            .deploys()
            .is("retry_rollout", "Start an aborted rollout again")
            .gives::<Rollout>(200),
        route(Method::POST, "/v1/rollouts/{namespace}/{name}/verdict", traffic::judge)
            .deploys()
            .is("judge_rollout", "Pass or fail the current experiment, analysis or plugin step")
            .takes::<Verdict>()
            .gives::<Rollout>(200),
    ]
}
