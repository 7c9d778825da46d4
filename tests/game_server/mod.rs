//! Game servers and allocations.

mod allocation;
mod cases;
mod matchmaking;
mod selection;
mod servers;
