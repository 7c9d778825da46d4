//! The connection between a cell and a shim: a line of JSON for each message.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::watch;

use super::mark::Mark;

/// A cell has thousands of links, and most messages are short.
const BUFFER_BYTES: usize = 512;

pub(super) struct Link {
    reader: BufReader<OwnedReadHalf>,
    writer: OwnedWriteHalf,
}

async fn receive<T: DeserializeOwned>(reader: &mut BufReader<OwnedReadHalf>) -> io::Result<T> {
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}

fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

impl Link {
    /// An abstract socket has no permissions, so each side checks that the other is its own user, root or `owner`.
    pub(super) fn new(stream: UnixStream, owner: Option<u32>) -> io::Result<Self> {
        let (theirs, ours) = (stream.peer_cred()?.uid(), rustix::process::geteuid().as_raw());
        if ![Some(ours), Some(0), owner].contains(&Some(theirs)) {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("the socket is user {theirs}'s")));
        }
        let (reader, writer) = stream.into_split();
        Ok(Self { reader: BufReader::with_capacity(BUFFER_BYTES, reader), writer })
    }

    /// Reaches an instance's shim. `owner` is the user who owns the cell's folder.
    pub(super) async fn connect(shim: Mark, owner: u32) -> io::Result<Self> {
        Self::new(UnixStream::connect_addr(&shim.address()?.into()).await?, Some(owner))
    }

    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.writer.write_all(&encode(message)?).await
    }

    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        receive(&mut self.reader).await
    }

    /// Sends `ours` now and whenever it changes, and passes on what comes, until the other side has gone.
    pub(super) async fn exchange<Ours: Serialize, Theirs: DeserializeOwned>(
        mut self,
        mut ours: watch::Receiver<Ours>,
        mut heard: impl FnMut(Theirs),
    ) {
        let speak = async {
            loop {
                let line = encode(&*ours.borrow_and_update());
                // What the other side said last is still to be read, so a failed write ends nothing.
                if self.writer.write_all(&line.unwrap_or_default()).await.is_err() || ours.changed().await.is_err() {
                    return std::future::pending().await;
                }
            }
        };
        let listen = async {
            while let Ok(message) = receive(&mut self.reader).await {
                heard(message);
            }
        };
        tokio::select! {
            () = listen => {}
            () = speak => {}
        }
    }
}
