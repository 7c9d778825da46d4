//! Holds a plain process to its memory and CPU, with a cgroup of either version.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::mark::Mark;

pub(super) const PERIOD_MICROS: u64 = 100_000;
/// The least quota that the kernel takes.
const QUOTA_MICROS_MIN: u64 = 1_000;

/// Zero means no limit.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Limits {
    pub(super) memory_mb: u64,
    pub(super) cpu_millis: u64,
}

impl Limits {
    pub(super) fn memory_bytes(self) -> Option<u64> {
        (self.memory_mb > 0).then(|| self.memory_mb.saturating_mul(1 << 20))
    }

    /// The CPU time that it may use in each period.
    pub(super) fn quota_micros(self) -> Option<u64> {
        (self.cpu_millis > 0).then(|| self.cpu_millis.saturating_mul(PERIOD_MICROS / 1_000).max(QUOTA_MICROS_MIN))
    }
}

/// One cgroup. Version 1 has a tree for each controller, and version 2 one for all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Cgroup {
    V1 { memory: PathBuf, cpu: PathBuf },
    V2(PathBuf),
}

/// The folder of this process's own cgroup for a controller of version 1, or with none, for version 2.
fn own_folder(cgroups: &str, mounts: &str, controller: Option<&str>) -> Option<(PathBuf, PathBuf)> {
    let has = |list: &str| controller.map_or(list.is_empty(), |wanted| list.split(',').any(|one| one == wanted));
    let (_, own) =
        cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')).find(|(list, _)| has(list))?;
    mounts.lines().find_map(|line| {
        let (place, system) = line.split_once(" - ")?;
        let (place, system) = (Vec::from_iter(place.split(' ')), Vec::from_iter(system.split(' ')));
        let is_its =
            if controller.is_some() { system[0] == "cgroup" && has(system.get(2)?) } else { system[0] == "cgroup2" };
        let (below, mount) =
            (Path::new(own).strip_prefix(place.get(3)?).ok().filter(|_| is_its)?, Path::new(place.get(4)?));
        Some((mount.to_owned(), below.to_owned()))
    })
}

fn write(path: &Path, value: &str) -> io::Result<()> {
    use io::Write;
    let written = fs::File::options().write(true).open(path).and_then(|mut file| file.write_all(value.as_bytes()));
    written.map_err(|error| io::Error::new(error.kind(), format!("cannot write to {}: {error}", path.display())))
}

impl Cgroup {
    /// Where instances' cgroups go, given `/proc/self/cgroup` and `/proc/self/mountinfo`.
    ///
    /// In version 1 that is below the cell's own. In version 2 it is beside that, since a cgroup that has processes
    /// cannot pass controllers on.
    fn locate(cgroups: &str, mounts: &str) -> Option<Self> {
        let v1 = |controller| own_folder(cgroups, mounts, Some(controller)).map(|(mount, below)| mount.join(below));
        let v2 = || {
            own_folder(cgroups, mounts, None)
                .map(|(mount, below)| Self::V2(mount.join(below.parent().unwrap_or(&below))))
        };
        v1("memory").zip(v1("cpu")).map(|(memory, cpu)| Self::V1 { memory, cpu }).or_else(v2)
    }

    /// Finds that place, and tries it with the cgroup of `trial`.
    pub(super) fn parent(trial: Mark) -> io::Result<Self> {
        let parent =
            Self::locate(&fs::read_to_string("/proc/self/cgroup")?, &fs::read_to_string("/proc/self/mountinfo")?);
        let parent = parent.ok_or_else(|| io::Error::other("no cgroup file system is mounted"))?;
        let cgroup = parent.child(trial);
        let tried = cgroup.create(Limits { memory_mb: 64, cpu_millis: 10 });
        cgroup.remove();
        tried.map(|()| parent)
    }

    pub(super) fn child(&self, mark: Mark) -> Self {
        let name = format!("trimtab-{}-{}", mark.cell, mark.instance);
        match self {
            Self::V1 { memory, cpu } => Self::V1 { memory: memory.join(&name), cpu: cpu.join(&name) },
            Self::V2(folder) => Self::V2(folder.join(name)),
        }
    }

    fn folders(&self) -> Vec<&Path> {
        match self {
            Self::V1 { memory, cpu } => vec![memory, cpu],
            Self::V2(folder) => vec![folder],
        }
    }

    /// Each file to write, its value, and whether every kernel has it. One that does not count swap lacks those files.
    fn settings(&self, limits: Limits) -> Vec<(PathBuf, String, bool)> {
        let (bytes, quota) = (limits.memory_bytes().map(|bytes| bytes.to_string()), limits.quota_micros());
        let settings = match self {
            Self::V1 { memory, cpu } => [
                (memory.join("memory.limit_in_bytes"), bytes.clone(), true),
                (memory.join("memory.memsw.limit_in_bytes"), bytes, false),
                (cpu.join("cpu.cfs_period_us"), quota.map(|_| PERIOD_MICROS.to_string()), true),
                (cpu.join("cpu.cfs_quota_us"), quota.map(|quota| quota.to_string()), true),
            ],
            Self::V2(folder) => [
                (folder.join("memory.swap.max"), bytes.as_ref().map(|_| "0".to_owned()), false),
                (folder.join("memory.oom.group"), bytes.as_ref().map(|_| "1".to_owned()), false),
                (folder.join("memory.max"), bytes, true),
                (folder.join("cpu.max"), quota.map(|quota| format!("{quota} {PERIOD_MICROS}")), true),
            ],
        };
        settings.into_iter().filter_map(|(file, value, is_required)| Some((file, value?, is_required))).collect()
    }

    pub(super) fn create(&self, limits: Limits) -> io::Result<()> {
        // Each time, since systemd resets this in the cgroups that it manages.
        if let Self::V2(folder) = self {
            write(&folder.with_file_name("cgroup.subtree_control"), "+memory +cpu").map_err(|error| {
                match error.kind() {
                    io::ErrorKind::ResourceBusy => {
                        io::Error::other(format!("{error}; that cgroup may have no process of its own"))
                    }
                    _ => error,
                }
            })?;
        }
        for folder in self.folders() {
            let blame =
                |error: io::Error| io::Error::new(error.kind(), format!("cannot make {}: {error}", folder.display()));
            fs::create_dir_all(folder).map_err(blame)?;
        }
        let mut settings =
            self.settings(limits).into_iter().filter(|(file, _, is_required)| *is_required || file.exists());
        settings.try_for_each(|(file, value, _)| write(&file, &value))
    }

    /// Moves this process in, and so all that it starts from now on.
    pub(super) fn join(&self) -> io::Result<()> {
        self.folders().into_iter().try_for_each(|folder| write(&folder.join("cgroup.procs"), "0"))
    }

    /// Whether the kernel has killed one of its processes for lack of memory.
    pub(super) fn has_run_out_of_memory(&self) -> bool {
        let events = match self {
            Self::V1 { memory, .. } => memory.join("memory.oom_control"),
            Self::V2(folder) => folder.join("memory.events"),
        };
        let events = fs::read_to_string(events).unwrap_or_default();
        events.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
    }

    /// One that is gone already, or still has a process that could not be ended, is left as it is.
    pub(super) fn remove(&self) {
        self.folders().into_iter().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &str = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

    #[test]
    fn version_2_puts_instances_beside_the_cell() {
        let located = |own: &str| Cgroup::locate(&format!("0::{own}\n"), V2);
        assert_eq!(
            located("/system.slice/cell.service/agent"),
            Some(Cgroup::V2("/sys/fs/cgroup/system.slice/cell.service".into()))
        );
        assert_eq!(located("/"), Some(Cgroup::V2("/sys/fs/cgroup".into())));
        let settings = Cgroup::V2("".into()).settings(Limits { memory_mb: 64, cpu_millis: 1_500 });
        let settings = Vec::from_iter(settings.iter().map(|(file, value, _)| format!("{}={value}", file.display())));
        assert_eq!(
            settings,
            ["memory.swap.max=0", "memory.oom.group=1", "memory.max=67108864", "cpu.max=150000 100000"]
        );
    }

    #[test]
    fn version_1_is_preferred_where_it_has_the_controllers_and_may_be_mounted_from_within() {
        let mounts = format!(
            "{V2}\n31 25 0:27 /box /cg/memory rw - cgroup cgroup rw,memory\n32 25 0:28 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
             33 25 0:29 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"
        );
        let located = Cgroup::locate("5:cpuset:/x\n4:memory:/box/cell\n3:cpu,cpuacct:/cell\n0::/\n", &mounts);
        assert_eq!(located, Some(Cgroup::V1 { memory: "/cg/memory/cell".into(), cpu: "/cg/cpu,cpuacct/cell".into() }));
    }
}
