//! Gives a game server in a container its SDK on its own localhost.
//!
//! The cell may not be root, so it cannot enter the container's network. Instead the container starts with this very
//! program, which opens the SDK's ports, hands those sockets to the shim through a mounted one, and becomes the game. No
//! relay stays behind. The program comes with its own loader and libraries, so it runs in any image.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::net::UnixListener;

use super::folder::make_private;
use super::mark::Tag;
use super::shim::{receive_sockets, send_sockets, spawner_command};
use super::work::Bind;
use super::{PAUSE_FIRST, Shims};

pub(super) const HTTP_PORT: u16 = 9358;
/// The variables that name the SDK's ports, each with the port that Agones's clients fall back on.
pub(super) const SDK_PORTS: [(&str, u16); 2] = [("AGONES_SDK_GRPC_PORT", 9357), ("AGONES_SDK_HTTP_PORT", HTTP_PORT)];
/// The argument that makes a program do the container's part.
const COMMAND: &str = "trimtab-sdk-handover";
const PROGRAM: &str = "trimtab";
const LOADER: &str = "loader";
const HELPER_TARGET: &str = "/trimtab/helper";
const SOCKET: &str = "sdk.sock";
const SOCKET_TARGET: &str = "/trimtab/sdk.sock";

/// A folder with a copy of the shims' program, and all that it needs to run.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Helper(PathBuf);

/// The program's shared libraries and its loader, each with the name that it must have. A static program has none.
fn libraries(program: &Shims) -> io::Result<Vec<(String, PathBuf)>> {
    let listing = spawner_command(program).env("LD_TRACE_LOADED_OBJECTS", "1").stdin(Stdio::null()).output()?;
    let library = |line: &str| {
        let line = line.trim().rsplit_once(" (")?.0;
        let (name, path) = line.split_once(" => ").filter(|(name, _)| !name.starts_with('/')).unwrap_or((LOADER, line));
        Some((name.to_owned(), PathBuf::from(path.split(" => ").next()?))).filter(|(_, path)| path.is_absolute())
    };
    Ok(String::from_utf8_lossy(&listing.stdout).lines().filter_map(library).collect())
}

impl Helper {
    /// Makes the copy in `folder`, unless it is there, and deletes those of other builds.
    pub(super) fn install(program: &Shims, folder: &Path) -> io::Result<Self> {
        let build = program.0.metadata()?;
        let own = folder.join(Tag::of(&[&build.len().to_le_bytes(), &build.mtime().to_le_bytes()]).to_string());
        if !own.exists() {
            let (_, draft) = (fs::remove_dir_all(folder), folder.join("draft"));
            make_private(&draft)?;
            for (name, source) in libraries(program)?.into_iter().chain([(PROGRAM.to_owned(), program.0.clone())]) {
                fs::copy(source, draft.join(&name))?;
                fs::set_permissions(draft.join(name), Permissions::from_mode(0o755))?;
            }
            fs::set_permissions(&draft, Permissions::from_mode(0o755))?;
            fs::rename(draft, &own)?;
        }
        Ok(Self(own))
    }

    /// What goes before the game's own command line.
    pub(super) fn entrypoint(&self) -> Vec<String> {
        let loader = [format!("{HELPER_TARGET}/{LOADER}"), "--library-path".to_owned(), HELPER_TARGET.to_owned()];
        let loader = loader.into_iter().filter(|_| self.0.join(LOADER).exists());
        loader.chain([format!("{HELPER_TARGET}/{PROGRAM}"), COMMAND.to_owned()]).collect()
    }

    /// `folder` is the instance's own.
    pub(super) fn binds(&self, folder: &Path) -> [Bind; 2] {
        [(self.0.clone(), HELPER_TARGET), (folder.join(SOCKET), SOCKET_TARGET)].map(|(source, target)| Bind {
            source,
            target: target.to_owned(),
            read_only: true,
        })
    }
}

/// The shim's part begins. Only the container can reach the socket, since the instance's folder is private.
pub(super) fn listen(folder: &Path) -> io::Result<UnixListener> {
    // A socket's path may have only 107 bytes.
    let opened = File::open(folder)?;
    let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", opened.as_raw_fd()))?;
    fs::set_permissions(folder.join(SOCKET), Permissions::from_mode(0o666)).map(|()| listener)
}

/// The SDK's ports in the next container that starts.
pub(super) async fn receive(listener: &UnixListener) -> Vec<TcpListener> {
    loop {
        let received = async {
            let (stream, _) = listener.accept().await?;
            stream.async_io(Interest::READABLE, || receive_sockets(stream.as_fd())).await
        };
        match received.await.ok().flatten().filter(|sockets| !sockets.is_empty()) {
            Some(sockets) => return sockets.into_iter().map(Into::into).collect(),
            None => tokio::time::sleep(PAUSE_FIRST).await,
        }
    }
}

/// Does the container's part, if this process was started for that, and then never returns.
pub(super) fn hand_over_if_asked() {
    let mut words = std::env::args_os().skip(1);
    let (Some(_), Some(program)) = (words.next().filter(|first| first == COMMAND), words.next()) else { return };
    let hand_over = || {
        let port =
            |(name, usual): (&str, u16)| std::env::var(name).ok().and_then(|it| it.parse().ok()).unwrap_or(usual);
        let listeners =
            BTreeSet::from(SDK_PORTS.map(port)).into_iter().map(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)));
        let listeners = listeners.collect::<io::Result<Vec<_>>>()?;
        send_sockets(&UnixStream::connect(SOCKET_TARGET)?, &Vec::from_iter(listeners.iter().map(AsFd::as_fd)))
    };
    match hand_over() {
        Ok(()) => eprintln!("[trimtab] cannot start {program:?}: {}", Command::new(&program).args(words).exec()),
        Err(error) => eprintln!("[trimtab] cannot open the SDK's ports: {error}"),
    }
    std::process::exit(127)
}
