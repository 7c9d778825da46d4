//! The machine's process table, read with none of the product's code.

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub pid: u32,
    pub parent: u32,
    pub name: String,
    pub arguments: Vec<String>,
}

/// None if the process has ended.
pub fn row(pid: u32) -> Option<Row> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let parent = rest.split(' ').nth(1).filter(|_| !rest.starts_with(['Z', 'X']))?.parse().ok()?;
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let arguments = String::from_utf8_lossy(&line).split_terminator('\0').map(str::to_owned).collect();
    Some(Row { pid, parent, name: name.to_owned(), arguments })
}

fn pids() -> impl Iterator<Item = u32> {
    std::fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn rows() -> Vec<Row> {
    pids().filter_map(row).collect()
}

/// The processes that have `word` within an argument.
pub fn with_argument(word: &str) -> Vec<Row> {
    rows().into_iter().filter(|row| row.arguments.iter().any(|argument| argument.contains(word))).collect()
}

/// The processes that share a mount namespace with `holder`, but for that one.
#[allow(dead_code, reason = "only the chaos tests look into namespaces")]
pub fn in_namespace_of(holder: u32) -> Vec<Row> {
    let namespace = |pid: u32| std::fs::read_link(format!("/proc/{pid}/ns/mnt")).ok();
    let wanted = namespace(holder).unwrap();
    pids().filter(|pid| *pid != holder && namespace(*pid).as_ref() == Some(&wanted)).filter_map(row).collect()
}

/// The shim above a process, while it has one.
pub fn shim_of(pid: u32) -> Option<u32> {
    let mut above = std::iter::successors(row(pid), |below| row(below.parent));
    above.find(|row| row.name == "trimtab-shim").map(|row| row.pid)
}

/// Signals processes, or with negative numbers groups, that may have ended by now.
pub fn try_signal(pid: impl ToString, name: &str) {
    let _ = std::process::Command::new("sh").args(["-c", "kill -s $0 -- $1", name, &pid.to_string()]).output();
}

/// Sets the soft limit on open files of a process that may have ended by now.
pub fn limit_files(pid: u32, files: u32) {
    let flags = [format!("--pid={pid}"), format!("--nofile={files}:")];
    std::process::Command::new("prlimit").args(flags).output().expect("prlimit");
}
