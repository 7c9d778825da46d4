//! A cell, what it runs, and what it has free.

use serde::Serialize;
use trimtab::{ActualLrp, Cell, GameServer, Home, Query, Task};

use crate::cli::failure::Outcome;
use crate::cli::output::{facts, joined};
use crate::cli::{Context, if_served, tables};

#[derive(Serialize)]
struct Machine {
    cell: Cell,
    free: Free,
    actual: Vec<ActualLrp>,
    game_servers: Vec<GameServer>,
    tasks: Vec<Task>,
    homes: Vec<Home>,
}

/// What it offers, less what has been placed on it.
#[derive(Serialize)]
struct Free {
    memory_mb: u64,
    disk_mb: u64,
    cpu_millis: u64,
}

fn free(cell: &Cell, actual: &[ActualLrp], tasks: &[Task]) -> Free {
    let held = actual.iter().map(|it| [it.memory_mb, it.disk_mb, it.cpu_millis]);
    let held = held.chain(tasks.iter().map(|it| [it.memory_mb, it.disk_mb, it.cpu_millis]));
    let offer = &cell.registration;
    let [memory_mb, disk_mb, cpu_millis] = held
        .fold([offer.memory_mb, offer.disk_mb, offer.cpu_millis], |left, size| {
            std::array::from_fn(|part| left[part].saturating_sub(size[part]))
        });
    Free { memory_mb, disk_mb, cpu_millis }
}

pub(super) async fn run(context: &Context, id: &str) -> Outcome {
    let (client, query) = (&context.client, Query::all().cell_id(id));
    let (cell, actual) = (client.get_cell(id).await?, client.get_all_actual_lrps(&query).await?.items);
    let (tasks, homes) = (if_served(client.list_tasks(&query).await)?, if_served(client.list_homes(&query).await)?);
    let game_servers = client.list_game_servers(&query).await?.items;
    let machine = Machine { free: free(&cell, &actual, &tasks), cell, actual, game_servers, tasks, homes };
    context.format.show(&machine, |Machine { cell, free, actual, game_servers, tasks, homes }| {
        let offer = &cell.registration;
        let summary = facts([
            ("Free memory", format!("{} of {} MB", free.memory_mb, offer.memory_mb)),
            ("Free disk", format!("{} of {} MB", free.disk_mb, offer.disk_mb)),
            ("Free CPU", format!("{} of {} millis", free.cpu_millis, offer.cpu_millis)),
            ("Capabilities", joined(&offer.capabilities)),
            ("Engine", joined(offer.engine_error.as_ref().filter(|_| cell.present))),
            ("Home of", joined(homes.iter().map(|home| format!("{}/{}", home.process_guid, home.index)))),
        ]);
        let taints = facts(cell.taints.iter().map(|taint| (taint.key.as_str(), taint.value.clone())));
        let taints = taints + &facts([("Withdrawn", joined(offer.withdrawn.as_ref().filter(|_| cell.present)))]);
        let servers = if game_servers.is_empty() { String::new() } else { tables::servers(game_servers) };
        let tasks = if tasks.is_empty() { String::new() } else { tables::tasks(tasks) };
        let parts =
            [tables::cells(std::slice::from_ref(cell)), summary, taints, tables::actual(actual, &[]), servers, tasks];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
    })
}
