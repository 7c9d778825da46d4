//! The SDK's calls on counters and lists. Each is judged at once, by what the store has and the calls that still wait.
//!
//! Agones's sidecar names each fault with a phrase, which clients look for, so each message here has that phrase.

use tonic::Status;
use trimtab_schemas::check::{Validate, quoted};

use super::queue::{ahead, submit, until_room};
use crate::agones::view::signed;
use crate::agones::wire::{beta as wire, status_of};
use crate::cell::shim::Shim;
use crate::{Counter, CounterAction, ListAction, SdkAction, ServerStatus, TallyActions, ValueList};

fn invalid(cause: &str) -> Status {
    Status::invalid_argument(format!("invalid argument: {cause}"))
}

fn within(what: &str, number: i128, most: u64) -> Result<u64, Status> {
    let fitting = u64::try_from(number).ok().filter(|number| *number <= most);
    fitting.ok_or_else(|| Status::out_of_range(format!("out of range: the {what} must be 0 to {most}, not {number}")))
}

async fn standing(shim: &Shim) -> Result<ServerStatus, Status> {
    // The sender is the shim's own, so this cannot fail.
    let _ = shim.directive.subscribe().wait_for(|directive| directive.server.is_some()).await;
    ahead(shim).map(|server| server.status).ok_or_else(|| Status::unavailable("the shim is ending"))
}

fn counter_in(status: &ServerStatus, name: &str) -> Result<Counter, Status> {
    status.counters.get(name).copied().ok_or_else(|| Status::not_found(format!("counter not found: {}", quoted(name))))
}

fn list_in<'s>(status: &'s ServerStatus, name: &str) -> Result<&'s ValueList, Status> {
    status.lists.get(name).ok_or_else(|| Status::not_found(format!("list not found: {}", quoted(name))))
}

fn shown_counter(name: String, counter: Counter) -> wire::Counter {
    wire::Counter { name, count: signed(counter.count), capacity: signed(counter.capacity) }
}

fn shown_list(name: &str, list: &ValueList) -> wire::List {
    wire::List { name: name.to_owned(), capacity: signed(list.capacity), values: list.values.clone() }
}

pub(super) async fn get_counter(shim: &Shim, name: String) -> Result<wire::Counter, Status> {
    counter_in(&standing(shim).await?, &name).map(|counter| shown_counter(name, counter))
}

/// The difference is queued, and not the sum, so that what an allocation adds meanwhile is kept.
pub(super) async fn update_counter(shim: &Shim, given: Option<wire::CounterUpdate>) -> Result<wire::Counter, Status> {
    let given = given.filter(|it| it.count.is_some() || it.capacity.is_some() || it.count_diff != 0);
    let given = given.ok_or_else(|| invalid("the update needs a count, a capacity or a countDiff"))?;
    until_room(shim).await;
    let old = counter_in(&standing(shim).await?, &given.name)?;
    let new_capacity = given.capacity.map(|it| within("capacity", it.into(), i64::MAX.unsigned_abs())).transpose()?;
    let capacity = new_capacity.unwrap_or(old.capacity);
    let new_count = given.count.map(|count| within("count", count.into(), capacity)).transpose()?;
    let sum = i128::from(new_count.unwrap_or(old.count.min(capacity))) + i128::from(given.count_diff);
    let count = within("count", sum, capacity)?;
    let action = CounterAction::default().capacity(new_capacity).count(new_count).add(given.count_diff);
    submit(shim, [SdkAction::Tally(Box::new(TallyActions::default().counter(&given.name, action)))])?;
    Ok(shown_counter(given.name, Counter::new(count, capacity)))
}

pub(super) async fn get_list(shim: &Shim, name: String) -> Result<wire::List, Status> {
    list_in(&standing(shim).await?, &name).map(|list| shown_list(&name, list))
}

async fn change_list(
    shim: &Shim,
    name: &str,
    change: impl FnOnce(&ValueList) -> Result<ListAction, Status>,
) -> Result<wire::List, Status> {
    until_room(shim).await;
    let mut status = standing(shim).await?;
    let action = change(list_in(&status, name)?)?;
    action.validate().map_err(status_of)?;
    let adds = !action.add.is_empty();
    let actions = TallyActions::default().list(name, action);
    if !actions.apply_to(&mut status).is_empty() && adds {
        return Err(Status::out_of_range("out of range: the server's lists are at their limit in bytes"));
    }
    submit(shim, [SdkAction::Tally(Box::new(actions))])?;
    list_in(&status, name).map(|list| shown_list(name, list))
}

pub(super) async fn update_list(shim: &Shim, given: wire::UpdateListRequest) -> Result<wire::List, Status> {
    let (list, mask) =
        given.list.zip(given.update_mask).ok_or_else(|| invalid("the update needs a list and a mask"))?;
    if let Some(path) = mask.paths.iter().find(|path| !["name", "capacity", "values"].contains(&path.as_str())) {
        return Err(invalid(&format!("a list has no field {}", quoted(path))));
    }
    let masks = |field: &str| mask.paths.iter().any(|path| path == field);
    let capacity = within("capacity", list.capacity.into(), ValueList::CAPACITY_MAX)?;
    let mut action = ListAction::default().capacity(masks("capacity").then_some(capacity));
    let mut seen = std::collections::BTreeSet::new();
    let values = list.values.iter().filter(|value| seen.insert(*value)).take(ValueList::CAPACITY_MAX as usize);
    action.values = masks("values").then(|| values.cloned().collect());
    change_list(shim, &list.name, |_| Ok(action)).await
}

pub(super) async fn add_value(
    shim: &Shim,
    wire::ListValue { name, value }: wire::ListValue,
) -> Result<wire::List, Status> {
    let add = |list: &ValueList| {
        if list.as_counter().available() == 0 {
            Err(Status::out_of_range(format!("out of range: the list is full, at {}", list.capacity)))
        } else if list.values.contains(&value) {
            Err(Status::already_exists(format!("already exists: the list has {}", quoted(&value))))
        } else {
            Ok(ListAction::default().add([&value]))
        }
    };
    change_list(shim, &name, add).await
}

pub(super) async fn remove_value(
    shim: &Shim,
    wire::ListValue { name, value }: wire::ListValue,
) -> Result<wire::List, Status> {
    let remove = |list: &ValueList| match list.values.contains(&value) {
        true => Ok(ListAction::default().remove([&value])),
        false => Err(Status::not_found(format!("not found: the list lacks {}", quoted(&value)))),
    };
    change_list(shim, &name, remove).await
}
