//! Users' own kinds as Rust types, their transactions and their controllers.

mod api;
mod controllers;
mod embedding;
mod ownership;
mod runner_pool;
mod transactions;

use serde::{Deserialize, Serialize};
use trimtab::{Kind, Resource};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Task {
    queue: String,
    #[serde(default)]
    runs: u32,
}

impl Kind for Task {
    const API_VERSION: &str = "work.example/v1";
    const KIND: &str = "Task";
}

fn task(name: &str, queue: &str) -> Resource<Task> {
    Resource::new(name, Task { queue: queue.to_owned(), runs: 0 })
}

fn names(tasks: &[Resource<Task>]) -> Vec<&str> {
    tasks.iter().map(|task| task.metadata.name.as_str()).collect()
}
