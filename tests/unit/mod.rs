//! Scheduling units and gangs.

mod gangs;
mod units;
