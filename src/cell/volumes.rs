//! The folders that an instance is given, and the host paths that a container may mount.
//!
//! An instance may be able to write to these folders, and the cell may be root. So the cell follows no symbolic link in them.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Gid, Mode, OFlags, Uid, fchmod, fchown, mkdirat, openat, renameat, unlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use trimtab_schemas::check::quoted;

use super::Cell;
use super::command::Mount;
use super::users::User;
use super::work::Bind;

pub(super) const FILES_VARIABLE: &str = "TRIMTAB_FILES_DIR";
pub(super) const STICKY_VARIABLE: &str = "TRIMTAB_STICKY_DIR";
/// Where a container sees those two.
pub(super) const FILES_TARGET: &str = "/trimtab/files";
pub(super) const STICKY_TARGET: &str = "/trimtab/sticky";
const CONTENT: &str = "data";
const DRAFT: &str = ".trimtab-draft";

/// Where a mount's source is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Host,
    Files,
    Sticky,
}

impl Origin {
    /// With the path there: absolute on the host, and otherwise relative.
    pub(super) fn of(source: &str) -> Option<(Self, &str)> {
        let below = |variable: &str| {
            let rest = source.strip_prefix("$(")?.strip_prefix(variable)?.strip_prefix(')')?;
            (rest.is_empty() || rest.starts_with('/')).then(|| rest.trim_matches('/'))
        };
        let own = below(FILES_VARIABLE)
            .map(|path| (Self::Files, path))
            .or(below(STICKY_VARIABLE).map(|path| (Self::Sticky, path)));
        own.or(source.starts_with('/').then_some((Self::Host, source)))
    }
}

/// A folder for one instance or index. Its outer folder keeps other users out, so what is inside can be open to any
/// user of a container.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Volume(pub(super) PathBuf);

/// Opens a folder within `parent`, and makes it with `mode` if it is missing.
fn enter(parent: &OwnedFd, name: &str, mode: u32) -> io::Result<OwnedFd> {
    let is_new = mkdirat(parent, name, Mode::RWXU)
        .map(|()| true)
        .or_else(|error| if error == Errno::EXIST { Ok(false) } else { Err(error) })?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = openat(parent, name, flags, Mode::empty()).map_err(|error| match error {
        Errno::LOOP | Errno::NOTDIR => io::Error::other(format!("{} is a link or a file, and no folder", quoted(name))),
        other => other.into(),
    })?;
    if is_new {
        fchmod(&folder, Mode::from_raw_mode(mode))?;
    }
    Ok(folder)
}

impl Volume {
    pub(super) fn content(&self) -> PathBuf {
        self.0.join(CONTENT)
    }

    /// Opens a folder below the content, and makes those that are missing with `mode`.
    fn open(&self, below: &str, mode: u32) -> io::Result<OwnedFd> {
        let (Some(parent), Some(name)) = (self.0.parent(), self.0.file_name().and_then(|name| name.to_str())) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let outer = enter(&File::open(parent)?.into(), name, 0o700)?;
        // An operator may have made it, to copy data in.
        if rustix::fs::fstat(&outer)?.st_mode & 0o077 != 0 {
            fchmod(&outer, Mode::RWXU)?;
        }
        [CONTENT]
            .into_iter()
            .chain(below.split('/').filter(|part| !part.is_empty()))
            .try_fold(outer, |folder, part| enter(&folder, part, mode))
    }

    /// Makes the folder if it is missing, and gives it to `user`.
    pub(super) fn prepare(&self, mode: u32, user: Option<&User>) -> io::Result<()> {
        let content = self.open("", mode)?;
        let Some(user) = user else { return Ok(()) };
        let is_shut = |folder: &&Path| folder.metadata().is_ok_and(|it| it.mode() & 0o001 == 0 && it.uid() != user.uid);
        if let Some(shut) = self.0.ancestors().skip(1).find(is_shut) {
            return Err(io::Error::other(format!("user {} may not pass through {}", user.uid, shut.display())));
        }
        std::os::unix::fs::chown(&self.0, Some(user.uid), Some(user.gid))?;
        Ok(fchown(content, Some(Uid::from_raw(user.uid)), Some(Gid::from_raw(user.gid)))?)
    }

    /// Gives a file this text, unless it has it. A reader sees the old text or the new, but a file that is mounted by
    /// itself must be rewritten `in_place`, since a mount keeps to the file that it was made with.
    pub(super) fn write(&self, path: &str, text: &str, in_place: bool) -> io::Result<()> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let (folder, safely) = (self.open(folder, 0o755)?, OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC);
        if let Ok(mut file) = openat(&folder, name, OFlags::RDWR | safely, Mode::empty()).map(File::from) {
            let mut old = Vec::new();
            if (&mut file).take(text.len() as u64 + 1).read_to_end(&mut old).is_ok() && old == text.as_bytes() {
                return Ok(());
            } else if in_place {
                return std::os::unix::fs::FileExt::write_all_at(&file, text.as_bytes(), 0)
                    .and_then(|()| file.set_len(text.len() as u64));
            }
        }
        let _ = unlinkat(&folder, DRAFT, AtFlags::empty());
        let mut draft =
            File::from(openat(&folder, DRAFT, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | safely, Mode::RUSR)?);
        // A file may be a script.
        fchmod(&draft, Mode::from_raw_mode(if text.starts_with("#!") { 0o755 } else { 0o644 }))?;
        draft.write_all(text.as_bytes())?;
        Ok(renameat(&folder, DRAFT, &folder, name)?)
    }
}

/// The real path of a host's file or folder, if the operator lets containers mount it.
fn allowed_source(cell: &Cell, path: &str) -> Result<PathBuf, String> {
    let real = |path: &Path| path.canonicalize().ok();
    let allowed =
        Vec::from_iter(cell.options.allowed_mounts.iter().flat_map(|root| [Some(root.clone()), real(root)]).flatten());
    let is_allowed = |path: &Path| allowed.iter().any(|root| path.starts_with(root));
    // Nothing is said of what lies outside, not even whether it exists.
    if !is_allowed(Path::new(path)) {
        return Err("this cell's --allow-mount does not cover it".to_owned());
    }
    let source = fs::canonicalize(path).map_err(|error| error.to_string())?;
    let own = [Some(cell.folder.root().to_owned()), cell.options.container_socket.as_deref().and_then(real)];
    if !is_allowed(&source) {
        Err("it is a link to a place that this cell's --allow-mount does not cover".to_owned())
    } else if own.iter().flatten().any(|own| own.starts_with(&source) || source.starts_with(own)) {
        Err("it would reach the cell's own folder, or the container engine's socket".to_owned())
    } else if source.to_str().is_none() {
        Err("it is a link to a name that is not UTF-8".to_owned())
    } else {
        Ok(source)
    }
}

/// An instance's own folders.
pub(super) struct Volumes {
    pub(super) files: Option<Volume>,
    pub(super) sticky: Option<Volume>,
}

impl Volumes {
    /// A container's mounts: its own folders at their fixed places, and those that it asks for.
    pub(super) fn binds(&self, cell: &Cell, mounts: &[Mount]) -> Result<Vec<Bind>, String> {
        let source = |mount: &Mount| match (Origin::of(&mount.source), &self.files, &self.sticky) {
            (Some((Origin::Host, path)), ..) => allowed_source(cell, path).map(|source| (source, mount.read_only)),
            (Some((Origin::Files, path)), Some(files), _) => Ok((files.content().join(path), true)),
            (Some((Origin::Sticky, path)), _, Some(sticky)) => {
                // A folder that the container has made its own may be shut to the cell. The shim looks for links again.
                let opened = sticky.open(path, 0o777).map(drop).or_else(|error| match error.kind() {
                    io::ErrorKind::PermissionDenied => Ok(()),
                    _ => Err(error.to_string()),
                });
                opened.map(|()| (sticky.content().join(path), mount.read_only))
            }
            _ => Err("the instance has no such folder".to_owned()),
        };
        let asked = mounts.iter().map(|mount| match source(mount) {
            Ok((source, read_only)) => Ok(Bind { source, target: mount.target.clone(), read_only }),
            Err(cause) => Err(format!("cannot mount {:?}: {cause}", mount.source)),
        });
        let own = [(&self.files, FILES_TARGET, true), (&self.sticky, STICKY_TARGET, false)].into_iter().filter_map(
            |(volume, target, read_only)| {
                Some(Ok(Bind { source: volume.as_ref()?.content(), target: target.to_owned(), read_only }))
            },
        );
        own.chain(asked).collect()
    }
}
