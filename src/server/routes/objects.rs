//! The routes of interpreters and users' objects.

use hyper::Method;
use serde_json::{Map, Value};

use super::{Route, route};
use crate::server::bodies::Replicas;
use crate::server::handlers::objects;
use crate::server::tokens::Role;
use crate::{InterpretRequest, Interpretation, Interpreter, Object, Observation};

pub(super) fn routes() -> Vec<Route> {
    const INTERPRETER: &str = "/v1/interpreters/{name}";
    const OBJECT: &str = "/v1/objects/{type}/{namespace}/{name}";
    const REPORT: &str = "/v1/objects/{type}/{namespace}/{name}/reports/{reporter}";
    vec![
        route(Method::GET, "/v1/interpreters", objects::list_interpreters)
            .is("list_interpreters", "List interpreters")
            .lists::<Interpreter>(&["name", "labels", "api_version", "kind"]),
        route(Method::GET, INTERPRETER, objects::get_interpreter)
            .is("get_interpreter", "Read an interpreter")
            .of_tagged::<Interpreter>(),
        route(Method::PUT, INTERPRETER, objects::put_interpreter)
            .deploys()
            .is("put_interpreter", "Register a ResourceInterpreterCustomization")
            .takes_document::<Interpreter>()
            .of_tagged::<Interpreter>(),
        route(Method::DELETE, INTERPRETER, objects::delete_interpreter)
            .deploys()
            .is("delete_interpreter", "Delete an interpreter")
            .of_tagged::<Interpreter>(),
        route(Method::POST, "/v1/interpret", objects::interpret)
            .deploys()
            .is("interpret", "Run one operation with the stored scripts")
            .also(&[Role::Read])
            .takes::<InterpretRequest>()
            .gives::<Interpretation>(200),
        route(Method::GET, "/v1/objects", objects::list).is("list_objects", "List objects").lists::<Object>(&[
            "api_version",
            "kind",
            "type",
            "namespace",
            "name",
            "labels",
            "process_guid",
        ]),
        route(Method::GET, OBJECT, objects::get)
            .is("get_object", "Read an object; its type is like Kind.version.group")
            .of_tagged::<Object>(),
        route(Method::PUT, OBJECT, objects::put)
            .deploys()
            .is("put_object", "Create an object, or apply a document over it")
            .takes_document::<Map<String, Value>>()
            .of_tagged::<Object>(),
        route(Method::DELETE, OBJECT, objects::delete)
            .deploys()
            .is("delete_object", "Delete an object")
            .of_tagged::<Object>(),
        route(Method::PUT, "/v1/objects/{type}/{namespace}/{name}/record", objects::write)
            .deploys()
            .is("write_object", "Store a document as it is, with its owner and finalizers, and run no script")
            .takes::<trimtab_schemas::ObjectWrite>()
            .of_tagged::<Object>(),
        route(Method::POST, "/v1/objects/{type}/{namespace}/{name}/scale", objects::scale)
            .deploys()
            .is("scale_object", "Have ReviseReplica write a count into an object")
            .takes::<Replicas>()
            .gives::<Object>(200),
        route(Method::PUT, REPORT, objects::report)
            .is("report_object", "Say what a reporter sees of an object")
            .takes::<Observation>()
            .gives::<Object>(200),
        route(Method::DELETE, REPORT, objects::withdraw)
            .is("withdraw_object_report", "Take a report back")
            .gives::<Object>(200),
    ]
}
