//! Checks for the programs that the chosen rows need, before any row has taken its time.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Result, cells, program, workloads};

type Check = fn() -> Result<()>;

pub fn on_path(program: &str) -> Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    match std::env::split_paths(&path).any(|folder| folder.join(program).is_file()) {
        true => Ok(()),
        false => Err(format!("{program} is not on the PATH").into()),
    }
}

/// The path that one of the fetching scripts prints.
pub fn fetch(script: &str) -> Result<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(script);
    let output = Command::new(path).stderr(Stdio::inherit()).output()?;
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout)?.trim().into()),
        false => Err(format!("{script} found nothing to run").into()),
    }
}

/// Names everything that is missing, with the table that needs it.
pub fn check(is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let built = || match program::path()?.is_file() {
        true => Ok(()),
        false => Err("the trimtab binary is not beside this one; run make bench".into()),
    };
    let checks: [(Option<&str>, Check); 7] = [
        (None, built),
        (None, || fetch("scripts/fetch-etcd").map(drop)),
        (Some("http"), || fetch("scripts/fetch-routers").map(drop)),
        (Some("cluster"), || fetch("scripts/fetch-routers").map(drop)),
        (Some("page"), || on_path(&std::env::var("TRIMTAB_TEST_CHROMEDRIVER").unwrap_or("chromedriver".to_owned()))),
        (Some("cells"), cells::check_needs),
        (Some("workloads"), workloads::check_needs),
    ];
    let needed = checks.into_iter().filter(|(table, _)| table.is_none_or(&is_wanted));
    needed.filter_map(|(table, check)| Some(format!("{}: {}", table.unwrap_or("every row"), check().err()?))).collect()
}
