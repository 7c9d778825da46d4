//! Proxies on loopback, through which members reach each other and daemons reach members.

use std::convert::Infallible;
use std::io::{Error, ErrorKind, Result};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::etcd::process::free_port;

#[derive(Clone, Copy, PartialEq)]
pub enum Node {
    Member(usize),
    Daemon(usize),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Trouble {
    #[default]
    None,
    /// What it sends and is sent waits until this is over, and then arrives. A member keeps its clients.
    CutOff(Node),
    /// Its requests arrive, and their replies never do.
    Unanswered(Node),
}

#[derive(Default)]
pub struct Network(watch::Sender<Trouble>);

impl Network {
    pub async fn with<T>(&self, trouble: Trouble, meanwhile: impl Future<Output = T>) -> T {
        self.0.send_replace(trouble);
        let result = meanwhile.await;
        self.0.send_replace(Trouble::None);
        result
    }

    /// Passes connections at port `from` on to port `to`. `ends` says whose one is, given its first bytes.
    pub async fn proxy(&self, from: u16, to: u16, ends: impl Fn(&str) -> Vec<Node> + Clone + Send + 'static) {
        let (listener, trouble) = (TcpListener::bind(("127.0.0.1", from)).await.unwrap(), self.0.subscribe());
        tokio::spawn(async move {
            loop {
                let (caller, _) = listener.accept().await.unwrap();
                tokio::spawn(carry(caller, to, ends.clone(), trouble.clone()));
            }
        });
    }

    /// The URL at which a daemon reaches a member's client port.
    pub async fn for_daemon(&self, daemon: usize, port: u16) -> String {
        let from = free_port();
        self.proxy(from, port, move |_| vec![Node::Daemon(daemon)]).await;
        format!("http://127.0.0.1:{from}")
    }
}

async fn carry(
    caller: TcpStream,
    to: u16,
    ends: impl Fn(&str) -> Vec<Node>,
    trouble: watch::Receiver<Trouble>,
) -> Result<Infallible> {
    let server = TcpStream::connect(("127.0.0.1", to)).await?;
    let mut first = [0; 2048];
    let length = caller.peek(&mut first).await?;
    let ends = ends(&String::from_utf8_lossy(&first[..length]));
    caller.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((requests, to_caller), (replies, to_server)) = (caller.into_split(), server.into_split());
    tokio::select! {
        ended = pump(requests, to_server, &ends, false, trouble.clone()) => ended,
        ended = pump(replies, to_caller, &ends, true, trouble) => ended,
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    ends: &[Node],
    are_replies: bool,
    mut trouble: watch::Receiver<Trouble>,
) -> Result<Infallible> {
    let mut bytes = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut bytes).await?;
        let is_open = |trouble: &Trouble| !matches!(trouble, Trouble::CutOff(node) if ends.contains(node));
        let now = *trouble.wait_for(is_open).await.map_err(Error::other)?;
        if are_replies && matches!(now, Trouble::Unanswered(node) if ends.contains(&node)) {
            trouble.changed().await.map_err(Error::other)?;
            return Err(ErrorKind::ConnectionReset.into());
        }
        if length == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        to.write_all(&bytes[..length]).await?;
    }
}
