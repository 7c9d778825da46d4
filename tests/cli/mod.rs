//! The command line, and the packages that ship it.

mod as_typed;
mod commands;
mod dry_run;
mod manual;
mod packages;
