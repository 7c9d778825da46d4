//! Placement: a pure planner that finds cells for unclaimed instances and tasks, and the controller that carries its plans out.
//!
//! It owns no records. It makes the calls that any scheduler could.

mod cluster;
mod controller;
mod gang;
mod index;
mod parked;
mod plan;
mod requeue;
mod spread;
mod tasks;

pub(crate) use controller::{DUTY, Placer, add_to};
use index::PlacementIndex;
