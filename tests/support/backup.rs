//! Backups, as bytes.

use futures_util::TryStreamExt;
use trimtab::Store;

pub async fn exported(store: &Store) -> Vec<u8> {
    store.export().await.unwrap().try_concat().await.unwrap()
}

/// The lines between the header and the checksum.
pub fn records(backup: &[u8]) -> Vec<&str> {
    std::str::from_utf8(backup).unwrap().lines().filter(|line| line.starts_with(r#"{"key":"#)).collect()
}
