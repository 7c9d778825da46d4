//! Real processes on real cells.

mod contained;
mod processes;
mod product;
mod starts;
mod truthful;
