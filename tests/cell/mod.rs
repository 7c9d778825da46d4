//! Real processes on real cells.

mod census;
mod contained;
mod processes;
mod product;
mod starts;
mod truthful;
