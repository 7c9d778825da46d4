//! The command line, and the packages that ship it.

mod commands;
mod dry_run;
mod packages;
