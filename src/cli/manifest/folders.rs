//! The manifests that a folder stands for.

use std::io;
use std::path::{Path, PathBuf};

use trimtab::describe::layout::joined;

use super::warn;
use crate::cli::failure::{Exit, Failure, Outcome};

const ENDINGS: [&str; 3] = ["yaml", "yml", "json"];

fn is_manifest(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    !path.is_dir() && ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known))
}

/// In order of name, without hidden ones such as an editor's lock files.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut all = std::fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    all.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    all.sort_by_key(std::fs::DirEntry::file_name);
    Ok(all.iter().map(std::fs::DirEntry::path).collect())
}

/// A file itself, or the manifests directly in a folder. `named` is every path that was given.
pub(super) fn files_at(path: &Path, named: &[PathBuf], is_strict: bool) -> Outcome<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let refusal = |cause: String| Failure::new(Exit::BadInput, cause).at(path.display());
    let all = entries(path).map_err(|error| refusal(format!("cannot be read: {error}")))?;
    let (files, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|path| is_manifest(path));
    let has_manifests = |folder: &&PathBuf| entries(folder).is_ok_and(|all| all.iter().any(|path| is_manifest(path)));
    let is_unnamed = |folder: &&PathBuf| named.iter().all(|it| it.canonicalize().ok() != folder.canonicalize().ok());
    let unread = joined(others.iter().filter(has_manifests).filter(is_unnamed).map(|folder| folder.display()));
    if !unread.is_empty() {
        warn(is_strict, vec![format!("a folder's own folders are read only if you name them too: {unread}")])?;
    }
    if files.is_empty() {
        Err(refusal("holds no file that ends in .yaml, .yml or .json".to_owned()))
    } else {
        Ok(files)
    }
}
