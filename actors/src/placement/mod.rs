//! Placement: a pure planner that finds cells for unclaimed copies, and the loop that carries its plans out.

mod cluster;
mod fit;
mod gang;
mod index;
mod pass;
mod plan;

pub(crate) use fit::{cells_with_room, must_fit};
pub(crate) use index::PlacementIndex;
pub(crate) use pass::run;
