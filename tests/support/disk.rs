//! A small file system of a test's own, which it can fill. It needs user namespaces, and no privilege.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

pub struct SmallDisk(Child);

impl SmallDisk {
    /// Where the commands that run [`within`](Self::within) it have the disk.
    pub const PLACE: &str = "/mnt";

    pub fn mount(megabytes: u32) -> Self {
        let script = format!("mount -t tmpfs -o size={megabytes}m tmpfs {} && echo mounted && read _", Self::PLACE);
        let mut holder = Command::new("unshare");
        holder.args(["--map-root-user", "--mount", "sh", "-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = holder.spawn().expect("unshare");
        BufReader::new(holder.stdout.take().unwrap()).lines().next().expect("mounting a file system").unwrap();
        Self(holder)
    }

    /// Where this process has the disk.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.0.id(), Self::PLACE).into()
    }

    /// The process that keeps the disk's mount namespace alive.
    #[allow(dead_code, reason = "only the chaos tests look into the namespace")]
    pub fn holder(&self) -> u32 {
        self.0.id()
    }

    /// What to put before a command.
    pub fn within(&self) -> String {
        format!("nsenter --target {} --user --mount --preserve-credentials", self.0.id())
    }

    pub fn fill(&self) {
        let mut junk = File::options().create(true).append(true).open(self.path().join("junk")).unwrap();
        let full = std::iter::repeat_with(|| junk.write_all(&[1; 4096])).find_map(Result::err).unwrap();
        assert_eq!(full.kind(), ErrorKind::StorageFull);
    }

    pub fn free(&self) {
        File::create(self.path().join("junk")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.0.wait();
    }
}
