//! Agones's allocation requests as the store's own, and the store's replies as Agones's.

use std::collections::BTreeMap;

use trimtab_schemas::check::{Checks, quoted};

use super::view::{self, signed};
use super::wire::allocation as wire;
use crate::{
    Allocation, AllocationOrder, AllocationRequest, Availability, Counter, CounterAction, ListAction, Priority, Result,
    ServerSelector, TallyBounds, TallyKind, ValueList,
};

/// More than the store takes, so that its own refusal names the limit.
const PARTS_MAX: usize = 256;

/// Reads a request's parts, and notes each fault under the name that Agones has for its field.
#[derive(Default)]
pub(crate) struct Reader {
    pub(super) checks: Checks,
    /// The actions that Agones too leaves out, and does not fail an allocation for.
    pub(crate) warnings: Vec<String>,
}

impl Reader {
    fn unsigned(&mut self, field: impl std::fmt::Display, number: i64) -> u64 {
        self.checks.require(number >= 0, field, "must not be negative");
        number.max(0).unsigned_abs()
    }

    /// Whether an enum of two values has its second.
    fn is_second(&mut self, field: impl std::fmt::Display, number: i32) -> bool {
        self.checks.require(matches!(number, 0 | 1), field, "has a number that stands for nothing");
        number == 1
    }

    /// A maximum of 0 is no limit.
    fn span(&mut self, field: &str, what: &str, (least, most): (i64, i64)) -> (u64, Option<u64>) {
        let least = self.unsigned(format_args!("{field}.min{what}"), least);
        let most = Some(self.unsigned(format_args!("{field}.max{what}"), most)).filter(|most| *most > 0);
        let is_ordered = most.is_none_or(|most| most >= least);
        self.checks.require(is_ordered, format_args!("{field}.max{what}"), "must be 0, or at least the minimum");
        (least, most.map(|most| most.max(least)))
    }

    pub(super) fn selector(&mut self, field: &str, given: wire::GameServerSelector) -> ServerSelector {
        let mut selector = ServerSelector::default();
        if self.is_second(format_args!("{field}.gameServerState"), given.game_server_state) {
            selector.availability = Availability::Allocated;
        }
        if let Err(cause) =
            given.match_labels.iter().try_for_each(|(key, value)| selector.labels.require(key, &[value], false))
        {
            self.checks.fail(format_args!("{field}.matchLabels"), cause);
        }
        for (name, counter) in given.counters {
            let (field, mut bounds) = (format!("{field}.counters[{}]", quoted(&name)), TallyBounds::default());
            (bounds.min_count, bounds.max_count) = self.span(&field, "Count", (counter.min_count, counter.max_count));
            (bounds.min_available, bounds.max_available) =
                self.span(&field, "Available", (counter.min_available, counter.max_available));
            selector.counters.insert(name, bounds);
        }
        for (name, list) in given.lists {
            let (field, mut bounds) = (format!("{field}.lists[{}]", quoted(&name)), TallyBounds::default());
            (bounds.min_available, bounds.max_available) =
                self.span(&field, "Available", (list.min_available, list.max_available));
            bounds.contains = Some(list.contains_value).filter(|value| !value.is_empty());
            selector.lists.insert(name, bounds);
        }
        selector
    }

    pub(super) fn priorities(&mut self, given: Vec<wire::Priority>) -> Vec<Priority> {
        let priority = |(position, given): (usize, wire::Priority)| {
            let field = format!("priorities[{position}]");
            self.checks.require(!given.key.is_empty(), format_args!("{field}.key"), "is required");
            let is_list = self.is_second(format_args!("{field}.type"), given.r#type);
            let priority = Priority::new(if is_list { TallyKind::List } else { TallyKind::Counter }, given.key);
            priority.emptiest_first(self.is_second(format_args!("{field}.order"), given.order))
        };
        given.into_iter().enumerate().map(priority).collect()
    }

    fn counter_action(&mut self, name: &str, given: wire::CounterAction) -> CounterAction {
        let field = format!("counters[{}]", quoted(name));
        let capacity = given.capacity.map(|capacity| self.unsigned(format_args!("{field}.capacity"), capacity));
        let amount = signed(self.unsigned(format_args!("{field}.amount"), given.amount.unwrap_or(0)));
        self.checks.require(
            given.action.is_some() == given.amount.is_some(),
            &field,
            "needs both action and amount, or neither",
        );
        let change = match given.action.as_deref() {
            Some("Increment") | None => amount,
            Some("Decrement") => -amount,
            Some(other) => {
                self.warnings.push(format!("{field}.action: {} is not Increment or Decrement", quoted(other)));
                0
            }
        };
        CounterAction::default().capacity(capacity).add(change)
    }

    fn list_action(&mut self, name: &str, given: wire::ListAction) -> ListAction {
        let field = format!("lists[{}].capacity", quoted(name));
        let mut capacity = given.capacity.map(|capacity| self.unsigned(&field, capacity));
        if capacity.take_if(|capacity| *capacity > ValueList::CAPACITY_MAX).is_some() {
            self.warnings.push(format!("{field}: is over {}, so it is not set", ValueList::CAPACITY_MAX));
        }
        ListAction::default().capacity(capacity).add(given.add_values).remove(given.delete_values)
    }

    /// All of a request but its selectors.
    pub(super) fn terms(&mut self, given: wire::AllocationRequest) -> AllocationRequest {
        let is_multi_cluster = given.multi_cluster_setting.is_some_and(|setting| setting.enabled);
        self.checks.require(
            !is_multi_cluster,
            "multiClusterSetting.enabled",
            "must be false, since there is one cluster",
        );
        let mut request = AllocationRequest::new(given.namespace).priorities(self.priorities(given.priorities));
        if self.is_second("scheduling", given.scheduling) {
            request.order = AllocationOrder::Distributed;
        }
        let metadata = given.metadata.or(given.meta_patch).unwrap_or_default();
        (request.labels, request.annotations) = (metadata.labels, metadata.annotations);
        for (name, action) in given.counters {
            request.actions.counters.insert(name.clone(), self.counter_action(&name, action));
        }
        for (name, action) in given.lists {
            request.actions.lists.insert(name.clone(), self.list_action(&name, action));
        }
        request
    }

    /// Agones's requests have no key, and are never released one by one.
    pub(crate) fn request(&mut self, mut given: wire::AllocationRequest) -> Result<AllocationRequest> {
        // A short body can hold a great many empty ones.
        let parts =
            given.game_server_selectors.len() + given.preferred_game_server_selectors.len() + given.priorities.len();
        self.checks.count("selectors and priorities", parts, PARTS_MAX).finish()?;
        let selectors = in_turn(
            ("gameServerSelectors", std::mem::take(&mut given.game_server_selectors)),
            ("preferredGameServerSelectors", std::mem::take(&mut given.preferred_game_server_selectors)),
            ("requiredGameServerSelector", given.required_game_server_selector.take()),
        );
        let mut request = self.terms(given).keyless(true);
        request.selectors = selectors.into_iter().map(|(field, given)| self.selector(&field, given)).collect();
        self.checks.finish().map(|()| request)
    }
}

/// The selectors to try, each with its field. The two older fields count only if the newer one is empty.
pub(super) fn in_turn<T: Default>(
    selectors: (&str, Vec<T>),
    preferred: (&str, Vec<T>),
    required: (&str, Option<T>),
) -> Vec<(String, T)> {
    let numbered =
        |(field, all): (&str, Vec<T>)| Vec::from_iter((0..).zip(all).map(|(at, one)| (format!("{field}[{at}]"), one)));
    match selectors.1.is_empty() {
        true => {
            numbered(preferred).into_iter().chain([(required.0.to_owned(), required.1.unwrap_or_default())]).collect()
        }
        false => numbered(selectors),
    }
}

pub(crate) fn response(mut held: Allocation) -> wire::AllocationResponse {
    let counter = |(name, live): (String, Counter)| {
        (name, wire::CounterStatus { count: Some(signed(live.count)), capacity: Some(signed(live.capacity)) })
    };
    let list = |(name, live): (String, Counter)| {
        let values = held.list_values.remove(&name).unwrap_or_default();
        (name, wire::ListStatus { values, capacity: Some(signed(live.capacity)) })
    };
    let addresses =
        view::addresses(&held.address, &held.cell_id).map(|(r#type, address)| wire::Address { r#type, address });
    wire::AllocationResponse {
        game_server_name: view::name(&held.name, &held.labels).to_owned(),
        ports: view::ports(&held.ports, &held.labels)
            .into_iter()
            .map(|(name, port)| wire::Port { name, port })
            .collect(),
        counters: BTreeMap::from_iter(held.counts.into_iter().map(counter)),
        lists: BTreeMap::from_iter(held.list_counts.into_iter().map(list)),
        metadata: Some(wire::Metadata {
            annotations: view::annotations(&held.annotations, Some(held.since)),
            labels: held.labels,
        }),
        address: held.address,
        addresses: addresses.into(),
        node_name: held.cell_id,
        source: "local".to_owned(),
    }
}
