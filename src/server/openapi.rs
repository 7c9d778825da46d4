//! The OpenAPI document, generated from the route table and the types.

use hyper::StatusCode;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::problem::Problem;
use super::routes::{self, Route};

pub(super) fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut types = settings.into_generator();
    let mut paths = json!({});
    for route in routes::ALL.iter() {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(route, &mut types);
    }
    let problem = json!({"application/problem+json": {"schema": types.subschema_for::<Problem>()}});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Trimtab", "version": "1", "license": {"name": env!("CARGO_PKG_LICENSE")}},
        "paths": paths,
        "components": {
            "schemas": types.take_definitions(true),
            "securitySchemes": {"token": {
                "type": "http",
                "scheme": "bearer",
                "description": "Needed if the daemon has a token file. Each operation names the roles that may call it.",
            }},
            "responses": {"Problem": {"description": "The request failed.", "content": problem}},
        },
    })
}

fn operation(route: &Route, types: &mut SchemaGenerator) -> Value {
    let in_path: Vec<&str> =
        route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')).collect();
    let mut responses = json!({"default": {"$ref": "#/components/responses/Problem"}});
    for (status, body) in &route.replies {
        let response = &mut responses[status.to_string()];
        response["description"] =
            json!(StatusCode::from_u16(*status).ok().and_then(|status| status.canonical_reason()));
        if let Some((media_type, describe)) = body {
            response["content"][media_type]["schema"] = describe(types).to_value();
        }
    }
    let mut operation = json!({
        "operationId": route.name,
        "summary": route.summary,
        "parameters": parameters(route, &in_path, types),
        "responses": responses,
    });
    if !route.is_open {
        operation["security"] = route.roles.iter().map(|role| json!({"token": [role.name()]})).collect();
    }
    if let Some((describe, also_required)) = route.body {
        let mut schema = describe(types).to_value();
        if schema["type"] == "object" && !route.is_tolerant {
            // The path supplies a record's id, and unlike a reply, a request may have no unknown field.
            let of_type = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let required: Vec<&str> =
                of_type.chain(also_required.iter().copied()).filter(|field| !in_path.contains(field)).collect();
            schema["required"] = json!(required);
            schema["additionalProperties"] = json!(false);
        }
        operation["requestBody"] = json!({"required": true, "content": {"application/json": {"schema": schema}}});
    }
    operation
}

fn parameters(route: &Route, in_path: &[&str], types: &mut SchemaGenerator) -> Vec<Value> {
    let mut parameters: Vec<Value> = Vec::new();
    for name in in_path {
        let schema = if ["index", "version"].contains(name) {
            json!({"type": "integer", "minimum": 0})
        } else {
            json!({"type": "string"})
        };
        parameters.push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
    }
    if let Some((describe, only)) = &route.query {
        let mut fields: Map<String, Value> =
            describe(types).to_value()["properties"].as_object().cloned().unwrap_or_default();
        fields.sort_keys();
        for (name, schema) in fields.iter().filter(|(name, _)| only.is_empty() || only.contains(&name.as_str())) {
            parameters
                .push(json!({"name": name, "in": "query", "description": schema["description"], "schema": schema}));
        }
    }
    let headers = route.headers.iter().map(|name| json!({"name": name, "in": "header", "schema": {"type": "string"}}));
    parameters.into_iter().chain(headers).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::path::Path;

    use schemars::schema_for;

    use super::*;
    use crate::{
        ActualLrp, Allocation, AllocationRequest, Cell, ConvergenceReport, DesiredLrp, Domain, Event, GameServer,
        Group, Interpreter, Member, Object, PortRange, Rollout, StopRequest, UnitStatus,
    };

    /// `make schemas` sets the variable, to write the files instead.
    #[test]
    fn the_committed_schemas_match_the_types() {
        let generated = BTreeMap::from(
            [
                ("openapi", document()),
                ("desired-lrp", schema_for!(DesiredLrp).to_value()),
                ("actual-lrp", schema_for!(ActualLrp).to_value()),
                ("stop-request", schema_for!(StopRequest).to_value()),
                ("cell", schema_for!(Cell).to_value()),
                ("domain", schema_for!(Domain).to_value()),
                ("port-range", schema_for!(PortRange).to_value()),
                ("game-server", schema_for!(GameServer).to_value()),
                ("allocation-request", schema_for!(AllocationRequest).to_value()),
                ("allocation", schema_for!(Allocation).to_value()),
                ("group", schema_for!(Group).to_value()),
                ("member", schema_for!(Member).to_value()),
                ("unit-status", schema_for!(UnitStatus).to_value()),
                ("interpreter", schema_for!(Interpreter).to_value()),
                ("object", schema_for!(Object).to_value()),
                ("route", schema_for!(crate::Route).to_value()),
                ("rollout", schema_for!(Rollout).to_value()),
                ("task", schema_for!(crate::Task).to_value()),
                ("secret", schema_for!(crate::Secret).to_value()),
                ("event", schema_for!(Event).to_value()),
                ("convergence-report", schema_for!(ConvergenceReport).to_value()),
                ("problem", schema_for!(Problem).to_value()),
            ]
            .map(|(name, schema)| (format!("{name}.json"), schema)),
        );
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("schemas/json");
        if std::env::var_os("TRIMTAB_WRITE_SCHEMAS").is_some() {
            for (name, mut schema) in generated.clone() {
                schema.sort_all_objects();
                std::fs::write(folder.join(name), format!("{schema:#}\n")).unwrap();
            }
        }
        let read = |file: std::fs::DirEntry| {
            (
                file.file_name().into_string().unwrap(),
                serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap(),
            )
        };
        let committed: BTreeMap<String, Value> = folder.read_dir().unwrap().map(Result::unwrap).map(read).collect();
        let drifted: Vec<_> = generated
            .keys()
            .chain(committed.keys())
            .filter(|name| generated.get(*name) != committed.get(*name))
            .collect();
        assert!(drifted.is_empty(), "run `make schemas`: {drifted:?} no longer match the types");
    }
}
