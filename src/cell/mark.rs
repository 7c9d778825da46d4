//! Marks, by which a cell knows an instance's processes when its shim and its files are gone.
//!
//! A mark is kept in two soft resource limits that Linux has not enforced since 2.4. Every descendant inherits them,
//! through `setsid`, `env -i` and a rewritten process title alike, and setting them takes no privilege.

use std::collections::HashSet;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use ring::digest::{Context, SHA256};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

/// A hash that is a valid limit, and too large to be one that anybody set for its own sake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Tag(u64);

impl Tag {
    const LOWEST: u64 = 1 << 62;

    pub(super) fn of(parts: &[&[u8]]) -> Self {
        let mut hash = Context::new(&SHA256);
        parts.iter().flat_map(|part| [part, &b"\0"[..]]).for_each(|bytes| hash.update(bytes));
        let number = hash.finish().as_ref().iter().take(8).fold(0, |number, byte| number << 8 | u64::from(*byte));
        Self(Self::LOWEST | number >> 2)
    }

    pub(super) fn of_instance(instance_guid: &str) -> Self {
        Self::of(&[instance_guid.as_bytes()])
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        text.parse::<u64>().ok().filter(|number| *number >> 62 == 1).map(Self)
    }
}

impl std::fmt::Display for Tag {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) cell: Tag,
    pub(super) instance: Tag,
}

impl Mark {
    /// Marks this process, and all that it starts from now on.
    pub(super) fn apply(self) -> io::Result<()> {
        [(Resource::Rss, self.cell), (Resource::Locks, self.instance)].into_iter().try_for_each(|(resource, tag)| {
            Ok(setrlimit(resource, Rlimit { current: Some(tag.0), ..getrlimit(resource) })?)
        })
    }

    /// A hard limit on either resource leaves no room for a mark.
    pub(super) fn is_possible() -> bool {
        [Resource::Rss, Resource::Locks].into_iter().all(|resource| getrlimit(resource).maximum.is_none())
    }

    /// Reads the text of `/proc/PID/limits`.
    pub(super) fn in_limits(limits: &str) -> Option<Self> {
        let soft = |name: &str| Tag::parse(limits.split_once(name)?.1.split_whitespace().next()?);
        Some(Self { cell: soft("Max resident set")?, instance: soft("Max file locks")? })
    }

    /// Where the instance's shim listens. The name is abstract, so it needs no folder and lasts as long as the shim.
    pub(super) fn address(self) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("trimtab/{}/{}", self.cell, self.instance))
    }
}

/// Who holds a socket's name on this machine now.
#[derive(Default)]
pub(super) struct Names {
    /// The cells that run.
    pub(super) agents: Vec<Tag>,
    pub(super) shims: HashSet<Mark>,
}

impl Names {
    pub(super) fn read() -> io::Result<Self> {
        let (sockets, mut names) = (std::fs::read("/proc/net/unix")?, Self::default());
        for (_, name) in String::from_utf8_lossy(&sockets).lines().filter_map(|line| line.split_once(" @trimtab/")) {
            match name.split_once('/').map(|(cell, instance)| Tag::parse(cell).zip(Tag::parse(instance))) {
                Some(tags) => names.shims.extend(tags.map(|(cell, instance)| Mark { cell, instance })),
                None => names.agents.extend(Tag::parse(name)),
            }
        }
        Ok(names)
    }
}
