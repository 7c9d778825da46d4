//! The routes of members, groups and their units.

use hyper::Method;

use super::{Route, resources, route};
use crate::server::bodies::{NewStatus, ReplacesQuery};
use crate::server::handlers::units;
use crate::{Binding, Group, Member, Unit, UnitStatus};

/// Enough for the largest gang, with the longest names.
const BINDING_BYTES_MAX: usize = 8 * 1024 * 1024;

pub(super) fn routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/v1/units", units::list_units).is("list_units", "List units").lists::<Unit>(&[
            "namespace",
            "name",
            "state",
        ]),
        route(Method::GET, "/v1/units/{kind}/{namespace}/{name}", units::get_unit)
            .is("get_unit_status", "Read a unit's status and placed members")
            .gives::<UnitStatus>(200),
        route(Method::GET, "/v1/units/{unit_key}", units::get_unit)
            .is("get_unit_status_by_key", "The same, with the key's slashes escaped")
            .gives::<UnitStatus>(200),
        route(Method::PUT, "/v1/units/{kind}/{namespace}/{name}/status", units::set_status)
            .is("set_unit_scheduling_status", "Store a unit's status")
            .takes::<NewStatus>()
            .gives::<Unit>(200),
        route(Method::PUT, resources::one::<Group>(), units::put_group)
            .deploys()
            .is("put_group", "Create or change a group")
            .query::<ReplacesQuery>()
            .takes::<Group>()
            .gives::<Group>(200)
            .gives::<Group>(201),
        route(Method::POST, "/v1/groups/{namespace}/{name}/bind", units::bind)
            .is("bind_gang", "Bind members to cells, all or none")
            .takes::<Binding>()
            .up_to(BINDING_BYTES_MAX)
            .gives::<Unit>(200),
        route(Method::POST, "/v1/members", units::add_member)
            .deploys()
            .is("add_member", "Store a member, without taking a place away")
            .takes::<Member>()
            .gives::<Member>(200)
            .gives::<Member>(201),
        route(Method::PUT, resources::one::<Member>(), units::put_member)
            .deploys()
            .is("update_member", "Replace a member")
            .query::<ReplacesQuery>()
            .takes::<Member>()
            .gives::<Member>(200)
            .gives::<Member>(201),
        route(Method::POST, "/v1/members/{uid}/assume", units::assume)
            .is("assume_member", "Hold a place for a member")
            .takes_with::<Member>(&["assumption"])
            .gives::<Member>(200),
        route(Method::POST, "/v1/members/{uid}/forget", units::forget)
            .is("forget_member", "Take an assumption back")
            .gives_nothing(204),
    ]
}
