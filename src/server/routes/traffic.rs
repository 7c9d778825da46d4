//! The API's routes for rollouts, and for the routes that they steer.

use crate::{Rollout, Verdict};
use actix_web::http::Method;
use serde_json::{Map, Value};

use super::{Route, route};
use crate::server::bodies::{Promotion, RuleChange, Weights};
use crate::server::handlers::traffic;

pub(super) fn routes() -> Vec<Route> {
    const ROUTE: &str = "/v1/routes/{namespace}/{name}";
    const ROLLOUT: &str = "/v1/rollouts/{namespace}/{name}";
    vec![
        route(Method::GET, "/v1/routes", traffic::list_routes)
            .is("list_routes", "List routes")
            .lists::<crate::Route>(&["namespace", "name"]),
        route(Method::GET, ROUTE, traffic::get_route).is("get_route", "Read a route").of_tagged::<crate::Route>(),
        route(Method::PUT, ROUTE, traffic::put_route)
            .is("put_route", "Create or replace a route")
            .takes::<crate::Route>()
            .of_tagged::<crate::Route>(),
        route(Method::DELETE, ROUTE, traffic::delete_route)
            .is("delete_route", "Delete a route")
            .of_tagged::<crate::Route>(),
        route(Method::GET, "/v1/traefik", traffic::traefik)
            .is("traefik_configuration", "Read every route as the configuration of Traefik's HTTP provider")
            .gives::<Map<String, Value>>(200),
        route(Method::GET, "/v1/rollouts", traffic::list_rollouts)
            .is("list_rollouts", "List rollouts")
            .lists::<Rollout>(&["namespace", "name", "state"]),
        route(Method::GET, ROLLOUT, traffic::get_rollout).is("get_rollout", "Read a rollout").of_tagged::<Rollout>(),
        route(Method::PUT, ROLLOUT, traffic::put_rollout)
            .is("put_rollout", "Create or change a rollout")
            .takes::<Rollout>()
            .of_tagged::<Rollout>(),
        route(Method::DELETE, ROLLOUT, traffic::delete_rollout)
            .is("delete_rollout", "Delete a rollout, and leave its weights as they are")
            .of_tagged::<Rollout>(),
        route(Method::POST, "/v1/rollouts/{namespace}/{name}/weight", traffic::set_weight)
            .is("set_rollout_weight", "Set the weights of a rollout with no steps")
            .takes::<Weights>()
            .gives::<Rollout>(200),
        route(Method::POST, "/v1/rollouts/{namespace}/{name}/rule", traffic::set_rule)
            .is("set_rollout_rule", "Set or remove a rule of a rollout with no steps")
            .takes::<RuleChange>()
            .gives::<Rollout>(200),
        route(Method::POST, "/v1/rollouts/{namespace}/{name}/promote", traffic::promote)
            .is("promote_rollout", "End a pause or a judged step, or skip all the steps")
            .takes::<Promotion>()
            .gives::<Rollout>(200),
        route(Method::POST, "/v1/rollouts/{namespace}/{name}/abort", traffic::abort)
            .is("abort_rollout", "Send the traffic back to the stable service")
            .gives::<Rollout>(200),
        route(Method::POST, "/v1/rollouts/{namespace}/{name}/retry", traffic::retry)
            .is("retry_rollout", "Start an aborted rollout again")
            .gives::<Rollout>(200),
        route(Method::POST, "/v1/rollouts/{namespace}/{name}/verdict", traffic::judge)
            .is("judge_rollout", "Pass or fail the current experiment, analysis or plugin step")
            .takes::<Verdict>()
            .gives::<Rollout>(200),
    ]
}
