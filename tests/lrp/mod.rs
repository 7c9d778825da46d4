//! Desired and actual LRPs, cells and domains.

mod cases;
mod instance_reports;
mod lifecycle;
