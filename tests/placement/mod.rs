//! Placement, and the fleets that it fills.

mod fleets;
mod planner;
mod queueing;
