//! Users' own kinds.

mod commands;
mod objects;
