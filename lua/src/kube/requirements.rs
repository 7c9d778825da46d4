//! What one pod of a template needs.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::items;
use crate::shape::Shape::{self, List, Struct, Text};
use crate::shape::{NODE_SELECTOR, RESOURCES, TEXTS, TOLERATIONS};
use trimtab_schemas::quantity::{NANOS_PER_UNIT, Quantity, Style};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const CONTAINERS: Shape = List(&Struct(&[
    ("name", Text),
    ("image", Text),
    ("resources", Struct(&[("requests", RESOURCES), ("limits", RESOURCES)])),
]));

pub(super) const TEMPLATE: Shape = Struct(&[(
    "spec",
    Struct(&[
        ("containers", CONTAINERS),
        ("initContainers", CONTAINERS),
        ("overhead", RESOURCES),
        ("nodeSelector", TEXTS),
        ("tolerations", TOLERATIONS),
        ("affinity", Struct(&[("nodeAffinity", Struct(&[(REQUIRED, NODE_SELECTOR)]))])),
        ("priorityClassName", Text),
    ]),
)]);

/// Nanos by resource.
type Amounts<'a> = BTreeMap<&'a str, i128>;

/// Rounded up: cpu to thousandths, and the rest to whole units. A later list's entry replaces an earlier one's.
fn amounts<'a>(lists: &[&'a Value]) -> Result<Amounts<'a>, String> {
    let rounded = |(name, quantity): (&'a String, &Value)| {
        let step = if name == "cpu" { NANOS_PER_UNIT / 1000 } else { NANOS_PER_UNIT };
        let nanos = Quantity::of_json(quantity)?.nanos;
        Ok((name.as_str(), nanos.saturating_add((step - nanos.rem_euclid(step)) % step)))
    };
    lists.iter().filter_map(|list| list.as_object()).flatten().map(rounded).collect()
}

fn of_container(container: &Value) -> Result<Amounts<'_>, String> {
    amounts(&[&container["resources"]["limits"], &container["resources"]["requests"]])
}

fn fold<'a>(totals: &mut Amounts<'a>, more: Amounts<'a>, join: fn(i128, i128) -> Option<i128>) -> Result<(), String> {
    for (name, nanos) in more {
        let total = totals.entry(name).or_default();
        *total = join(*total, nanos).ok_or("a total is too large")?;
    }
    Ok(())
}

/// How a resource's total is written, if it counts at all.
fn style(name: &str) -> Option<Style> {
    match name {
        "memory" | "ephemeral-storage" => Some(Style::Binary),
        "cpu" | "pods" => Some(Style::Decimal),
        _ if name.starts_with("hugepages-") => Some(Style::Binary),
        _ if name.starts_with("attachable-volumes-") => Some(Style::Decimal),
        _ => (name.contains('/') && !name.starts_with("requests.") && crate::names::is_qualified(name))
            .then_some(Style::Decimal),
    }
}

/// Null if the pod needs no resource and claims no node.
pub(super) fn of(spec: &Value, copy_priority_class: bool) -> Result<Value, String> {
    let mut totals = Amounts::new();
    for container in items(&spec["containers"]) {
        fold(&mut totals, of_container(container)?, i128::checked_add)?;
    }
    for container in items(&spec["initContainers"]) {
        fold(&mut totals, of_container(container)?, |a, b| Some(a.max(b)))?;
    }
    fold(&mut totals, amounts(&[&spec["overhead"]])?, i128::checked_add)?;
    let mut request = Map::new();
    for (name, nanos) in totals {
        if let Some(style) = style(name).filter(|_| nanos > 0) {
            request.insert(name.to_owned(), Quantity { nanos, style }.text()?.into());
        }
    }
    let claim = [
        ("nodeSelector", &spec["nodeSelector"]),
        ("tolerations", &spec["tolerations"]),
        ("hardNodeAffinity", &spec["affinity"]["nodeAffinity"][REQUIRED]),
    ];
    let claim: Map<String, Value> = claim
        .into_iter()
        .filter(|(_, part)| !part.is_null())
        .map(|(name, part)| (name.to_owned(), part.clone()))
        .collect();
    if request.is_empty() && claim.is_empty() {
        return Ok(Value::Null);
    }
    let [request, claim] = [request, claim].map(|part| Some(part).filter(|part| !part.is_empty()));
    let priority = copy_priority_class.then(|| &spec["priorityClassName"]);
    Ok(json!({"resourceRequest": request, "nodeClaim": claim, "priorityClassName": priority}))
}
