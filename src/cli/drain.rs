//! `trimtab drain`: taints a cell, and follows its instances as they leave.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use clap::Args;
use trimtab::describe::layout::joined;
use trimtab::{ActualLrp, Cell, Client, DRAINING_TAINT, Home, Presence, Query, Taint, Task, json};

use super::arguments::{Format, parse_duration};
use super::failure::{Exit, Failure, Outcome};
use super::output::{complain, print};
use super::{Context, if_served};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub(super) struct Drain {
    /// The cell
    pub(super) cell_id: String,
    /// How long to wait. The drain goes on afterwards
    #[arg(long, default_value = "10m", value_parser = parse_duration)]
    timeout: Duration,
    /// Let the cell take instances again
    #[arg(long, conflicts_with = "timeout")]
    undo: bool,
}

fn is_at(home: &Home, record: &ActualLrp) -> bool {
    (&home.process_guid, home.index) == (&record.process_guid, record.index)
}

fn progress(left: &[ActualLrp], homes: &[Home], tasks: &[Task]) -> String {
    let standing = |lrp: &ActualLrp| match lrp.presence {
        _ if lrp.unrouting.is_some() => "waiting for routers",
        _ if lrp.stopping => "stopping",
        _ if homes.iter().any(|home| is_at(home, lrp)) => "sticky, waiting for `trimtab move` or `trimtab stop`",
        _ if lrp.draining => "waiting for a match to end",
        Presence::Evacuating => "waiting for a replacement",
        Presence::Suspect => "out of reach",
        _ if lrp.server_namespace.is_some() => "waiting for a replacement",
        _ => "waiting for the cell to act",
    };
    let mut all: Vec<&str> =
        left.iter().map(standing).chain(tasks.iter().map(|_| "waiting for a task to finish")).collect();
    all.sort_unstable();
    format!(
        "{} left: {}",
        all.len(),
        joined(all.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0])))
    )
}

/// Says beforehand if the other cells plainly cannot take what this one runs.
async fn warn_of_shortage(client: &Client, cell_id: &str) -> Outcome {
    let (cells, actual) =
        (client.list_cells(&Query::all()).await?.items, client.get_all_actual_lrps(&Query::all()).await?.items);
    let Some(ours) = cells.iter().find(|cell| cell.registration.cell_id == cell_id) else { return Ok(()) };
    let is_open = |cell: &&Cell| {
        let (offer, is_usable) = (&cell.registration, cell.present && cell.taints.is_empty());
        is_usable && offer.withdrawn.is_none() && offer.cell_id != cell_id && offer.stack == ours.registration.stack
    };
    let mut used: HashMap<&str, u128> = HashMap::new();
    for record in &actual {
        *used.entry(record.cell_id.as_deref().unwrap_or_default()).or_default() += u128::from(record.memory_mb);
    }
    let free = |Cell { registration: offer, .. }: &Cell| {
        u128::from(offer.memory_mb).saturating_sub(used.get(&*offer.cell_id).copied().unwrap_or(0))
    };
    let room = cells.iter().filter(is_open).map(free).reduce(|a, b| a + b);
    if used.get(cell_id).is_some_and(|needed| room.is_none_or(|room| room < *needed)) {
        let effect = "an instance with no replacement stays, but a fleet's server goes anyway";
        complain("warning", &format!("the other cells lack the room for all that {cell_id} runs; {effect}"));
    }
    Ok(())
}

pub(super) async fn run(context: &Context, Drain { cell_id, timeout, undo }: Drain) -> Outcome {
    let (client, started, mut shown) = (&context.client, Instant::now(), String::new());
    let conclude = |state: &str| {
        context.format.show(&json!({"cell_id": cell_id, "state": state}), |_| format!("{cell_id} is {state}"))
    };
    if undo {
        client.remove_cell_taint(&cell_id, DRAINING_TAINT).await?;
        return conclude("not draining");
    }
    warn_of_shortage(client, &cell_id).await?;
    let query = Query::all().cell_id(&cell_id);
    let homes = if_served(client.list_homes(&query).await)?;
    let running = client.get_all_actual_lrps(&query).await?.items;
    for Home { process_guid: guid, index, .. } in homes.iter().filter(|home| running.iter().any(|it| is_at(home, it))) {
        let choices = format!(
            "`trimtab move {guid} {index}` starts it elsewhere without its folder, and `trimtab stop {guid} {index}` leaves it down until the drain is undone"
        );
        complain("warning", &format!("{guid}/{index} is sticky, so the drain waits for you: {choices}"));
    }
    client.set_cell_taint(&cell_id, &Taint::new(DRAINING_TAINT)).await?;
    loop {
        let (left, tasks) =
            (client.get_all_actual_lrps(&query).await?.items, if_served(client.list_tasks(&query).await)?);
        let Some(first) = left.first().map(|it| &it.process_guid).or(tasks.first().map(|it| &it.task_guid)) else {
            for Home { process_guid: guid, index, .. } in if_served(client.list_homes(&query).await)? {
                complain(
                    "warning",
                    &format!("{cell_id} still has the data of {guid}/{index}, which runs nowhere else"),
                );
            }
            return conclude("drained");
        };
        let line = progress(&left, &homes, &tasks);
        if started.elapsed() >= timeout {
            let advice = format!("`trimtab describe {first}` says why");
            return Err(Failure::new(Exit::No, format_args!("{cell_id} is still draining, with {line}; {advice}")));
        }
        if context.format == Format::Table && line != shown {
            print(&line)?;
        }
        shown = line;
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
