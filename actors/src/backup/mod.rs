//! Backups. They are read from and written to the backend directly, so that every value keeps its bytes.

mod export;
mod import;
