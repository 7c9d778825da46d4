//! A GameServerAllocation as a request.

use std::collections::BTreeMap;

use serde::Deserialize;
use trimtab_schemas::check::Validate;

use super::{IGNORED, Source, Translated};
use crate::agones::allocation::{Reader, in_turn};
use crate::agones::wire::{allocation as wire, json};
use crate::{AllocationRequest, Error, Labels, Result, ServerSelector};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AllocationManifest {
    selectors: Vec<Selection>,
    preferred: Vec<Selection>,
    required: Option<Selection>,
    #[serde(deserialize_with = "json::scheduling")]
    scheduling: i32,
    priorities: Vec<wire::Priority>,
    metadata: Option<wire::Metadata>,
    counters: BTreeMap<String, wire::CounterAction>,
    lists: BTreeMap<String, wire::ListAction>,
    multi_cluster_setting: Option<wire::MultiClusterSetting>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selection {
    match_labels: Labels,
    match_expressions: Vec<Expression>,
    #[serde(deserialize_with = "json::state")]
    game_server_state: i32,
    counters: BTreeMap<String, wire::CounterSelector>,
    lists: BTreeMap<String, wire::ListSelector>,
}

#[derive(Deserialize)]
struct Expression {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Copy, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Reader {
    fn selection(&mut self, field: &str, given: Selection) -> ServerSelector {
        let Selection { match_labels, match_expressions, game_server_state, counters, lists } = given;
        let mut selector =
            self.selector(field, wire::GameServerSelector { match_labels, game_server_state, counters, lists });
        for (position, Expression { key, operator, values }) in match_expressions.iter().enumerate() {
            let field = format!("{field}.matchExpressions[{position}]");
            let takes_values = matches!(operator, Operator::In | Operator::NotIn);
            self.checks.require(
                takes_values != values.is_empty(),
                &field,
                "must have values exactly when it is In or NotIn",
            );
            let (values, negated) = (
                Vec::from_iter(values.iter().map(String::as_str)),
                matches!(operator, Operator::NotIn | Operator::DoesNotExist),
            );
            selector.labels.require(key, &values, negated).err().map(|cause| self.checks.fail(field, cause));
        }
        selector
    }
}

impl Source {
    pub(in crate::agones) fn allocation(&self) -> Result<Translated<AllocationRequest>> {
        let translated = self.translate(|reader, spec: AllocationManifest| {
            // A selector that lost a condition would take a server that was not meant. Agones passes over these two.
            let is_harmless = |field: &&str| field.ends_with(".players") || field.ends_with(".policySelector");
            for field in reader
                .warnings
                .iter()
                .filter_map(|it| it.strip_suffix(IGNORED)?.strip_suffix(": "))
                .filter(|it| !is_harmless(it))
            {
                reader.checks.fail(field, "is not a known field");
            }
            let AllocationManifest { scheduling, priorities, metadata, counters, lists, multi_cluster_setting, .. } =
                spec;
            let namespace = self.namespace.clone();
            let terms = wire::AllocationRequest {
                namespace,
                multi_cluster_setting,
                scheduling,
                metadata,
                priorities,
                counters,
                lists,
                ..Default::default()
            };
            let mut request = reader.terms(terms);
            let selectors =
                in_turn(("selectors", spec.selectors), ("preferred", spec.preferred), ("required", spec.required));
            request.selectors = selectors.into_iter().map(|(field, given)| reader.selection(&field, given)).collect();
            request
        })?;
        let invalid = |error: Error| Error::invalid("spec", format!("makes a request that is not valid: {error}"));
        translated.value.validate().map(|()| translated).map_err(invalid)
    }
}
