//! A cell, what it runs, and what it has free.

use serde::Serialize;

use super::layout::{Description, facts, joined};
use super::{if_served, tables};
use crate::{ActualLrp, Cell, Connection, GameServer, Home, Query, Result, Task};

#[derive(Serialize)]
pub struct Machine {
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

pub async fn read(client: &impl Connection, id: &str) -> Result<Machine> {
    let query = Query::all().cell_id(id);
    let (cell, actual) = (client.get_cell(id).await?, client.get_all_actual_lrps(&query).await?.items);
    let (tasks, homes) = (if_served(client.list_tasks(&query).await)?, if_served(client.list_homes(&query).await)?);
    let game_servers = client.list_game_servers(&query).await?.items;
    Ok(Machine { free: free(&cell, &actual, &tasks), cell, actual, game_servers, tasks, homes })
}

pub fn description(Machine { cell, free, actual, game_servers, tasks, homes }: &Machine) -> Description {
    let offer = &cell.registration;
    let summary = facts([
        ("Free memory", format!("{} of {} MB", free.memory_mb, offer.memory_mb)),
        ("Free disk", format!("{} of {} MB", free.disk_mb, offer.disk_mb)),
        ("Free CPU", format!("{} of {} millis", free.cpu_millis, offer.cpu_millis)),
        ("Capabilities", joined(&offer.capabilities)),
        ("Engine", joined(offer.engine_error.as_ref().filter(|_| cell.present))),
        ("Home of", joined(homes.iter().map(|home| format!("{}/{}", home.process_guid, home.index)))),
    ]);
    let taints = cell.taints.iter().map(|taint| (taint.key.as_str(), taint.value.clone()));
    let marks = facts(taints.chain([("Withdrawn", joined(offer.withdrawn.as_ref().filter(|_| cell.present)))]));
    let absent =
        "it sends no heartbeats, so nothing is placed on it; check that `trimtab cell` runs there and reaches a daemon";
    let held = [tables::actual(actual, &[]), tables::servers(game_servers), tables::tasks(tasks)];
    let all = [tables::cells(std::slice::from_ref(cell)), summary, marks].into_iter().chain(held);
    Description::new(all, (!cell.present).then(|| absent.to_owned()).as_slice())
}
