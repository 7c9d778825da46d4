//! Runs Karmada's resource interpreter scripts, unchanged, in a pool of sandboxed Luau interpreters.
//!
//! This crate is internal and has no stable interface: depend on `trimtab`.

mod compile;
mod engine;
mod from_lua;
mod kube;
mod names;
mod operations;
mod pool;
mod rewrite;
mod shape;
#[cfg(test)]
mod tests;
mod tokens;

pub use pool::{LuaPool, LuaSettings, ScriptCall};
