//! Interpreters and users' objects.

use trimtab::{Interpreter, Object};

use super::dash_if_empty;
use crate::cli::output::{joined, or_dash, titled};

pub(in crate::cli) fn interpreters(interpreters: &[Interpreter]) -> String {
    let row = |one: &Interpreter| {
        let (api_version, kind) = one.target();
        [
            one.name().to_owned(),
            api_version.to_owned(),
            kind.to_owned(),
            dash_if_empty(joined(one.scripts().map(|(operation, _)| operation))),
        ]
    };
    titled(["INTERPRETER", "APIVERSION", "KIND", "OPERATIONS"], interpreters.iter().map(row))
}

pub(in crate::cli) fn objects(objects: &[Object]) -> String {
    let row = |object: &Object| {
        let failed = object.errors.first().map(|error| format!("{} failed", error.operation().unwrap_or("a script")));
        [
            object.key.to_string(),
            or_dash(object.replicas),
            or_dash(object.process_guid.as_ref()),
            object.reports.len().to_string(),
            object.health.to_string(),
            or_dash(
                object
                    .deletion_time
                    .map(|_| format!("deleting; waits for {}", joined(&object.finalizers)))
                    .or(failed)
                    .or(object.waiting.clone())
                    .or_else(|| crate::cli::agones::summary(object)),
            ),
        ]
    };
    titled(["OBJECT", "REPLICAS", "PROCESS", "REPORTS", "HEALTH", "NOTE"], objects.iter().map(row))
}
