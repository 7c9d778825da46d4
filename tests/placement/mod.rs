//! Placement, and the fleets that it fills.

mod autoscaling;
mod fleets;
mod planner;
mod queueing;
mod waking;
