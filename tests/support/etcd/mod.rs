//! Real etcd servers: in containers where there is a Docker engine, else as processes.
//!
//! `TRIMTAB_TEST_ETCD_IN=container` or `=process` insists on one.

mod container;
pub mod process;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use container::{CLIENT_PORT, Container};
use process::{BINARY, Process, free_port};
use trimtab::Etcd;

/// Writes past the test harness's capture, so that it shows in every run.
fn say(line: &str) {
    std::io::stderr().write_all(format!("\n{line}\n").as_bytes()).unwrap();
}

static IN_CONTAINERS: LazyLock<bool> = LazyLock::new(|| {
    let in_containers = match std::env::var("TRIMTAB_TEST_ETCD_IN").as_deref() {
        Ok("container") => true,
        Ok("process") => false,
        Ok(other) => panic!("TRIMTAB_TEST_ETCD_IN must be container or process, not {other}"),
        Err(_) => container::engine_answers(),
    };
    if !in_containers {
        say(&format!("etcd runs as plain processes, from {}", BINARY.display()));
    }
    in_containers
});

/// For tests that keep to their own prefix, and do not compact.
pub static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::single(&[]));

/// One running server. Dropping it kills it.
pub enum Member {
    Container(Box<Container>),
    Process(Process),
}

impl Member {
    /// A server whose flags name only loopback addresses, and files in `folder`. It may not answer yet.
    #[allow(dead_code, reason = "only the chaos tests restart members")]
    pub fn start_in(folder: &Path, flags: &[String]) -> Self {
        if *IN_CONTAINERS {
            return Self::Container(Box::new(Container::on_host(folder, flags)));
        }
        Self::Process(Process::start_in(|_| {
            let mut etcd = Command::new(&*BINARY);
            etcd.args(flags);
            etcd
        }))
    }

    /// Sends `KILL`, `STOP` or `CONT`.
    pub fn signal(&self, name: &str) {
        match self {
            Self::Container(container) => container.signal(name),
            Self::Process(process) => process::signal(process.child.id(), name),
        }
    }
}

pub struct Cluster {
    members: Vec<Member>,
    pub urls: Vec<String>,
}

impl Cluster {
    pub fn single(flags: &[&str]) -> Self {
        Self::start(1, "http", flags, &[])
    }

    /// Returns once every member has a leader. `files` are those that the flags name.
    pub fn start(size: usize, scheme: &str, flags: &[&str], files: &[&Path]) -> Self {
        let network = format!("trimtab-test-{:08x}", fastrand::u32(..));
        let names: Vec<String> = (0..size).map(|number| format!("{network}-{number}")).collect();
        let ports: Vec<u16> = names.iter().map(|_| free_port()).collect();
        let urls: Vec<String> = ports.iter().map(|port| format!("{scheme}://127.0.0.1:{port}")).collect();
        let networked = *IN_CONTAINERS && size > 1;
        let peer_url =
            |name| if networked { format!("http://{name}:2380") } else { format!("http://127.0.0.1:{}", free_port()) };
        let peers: Vec<String> = names.iter().map(peer_url).collect();
        let everyone: Vec<String> = names.iter().zip(&peers).map(|(name, peer)| format!("{name}={peer}")).collect();

        let start = |number: usize| {
            let clients =
                if *IN_CONTAINERS { format!("{scheme}://0.0.0.0:{CLIENT_PORT}") } else { urls[number].clone() };
            let mut all = vec![
                format!("--name={}", names[number]),
                format!("--listen-client-urls={clients}"),
                format!("--advertise-client-urls={}", urls[number]),
                format!("--listen-peer-urls={}", if networked { "http://0.0.0.0:2380" } else { &peers[number] }),
                format!("--initial-advertise-peer-urls={}", peers[number]),
                format!("--initial-cluster={}", everyone.join(",")),
            ];
            all.extend(flags.iter().map(|&flag| flag.to_owned()));
            if !*IN_CONTAINERS {
                return Member::Process(Process::start(&all));
            }
            let network = networked.then_some(network.as_str());
            Member::Container(Box::new(Container::start(&names[number], network, ports[number], &all, files)))
        };
        let members = (0..size).map(start).collect();
        ports.iter().for_each(|port| await_serving(*port));
        Self { members, urls }
    }

    pub fn signal(&self, member: usize, name: &str) {
        self.members[member].signal(name);
    }

    pub fn config(&self, prefix: &str) -> Etcd {
        Etcd::new(&self.urls).prefix(prefix)
    }

    pub async fn client(&self) -> etcd_client::Client {
        etcd_client::Client::connect(&self.urls, None).await.unwrap()
    }
}

/// etcd reads nothing from its client port until it has joined the cluster. Then it answers a plain
/// request, or refuses it for want of TLS; so on a port that needs TLS, send the start of a bad handshake.
fn await_serving(port: u16) {
    let answers = |request: &[u8]| -> std::io::Result<()> {
        let mut stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        stream.write_all(request)?;
        stream.read_exact(&mut [0])
    };
    let started = Instant::now();
    while answers(b"GET /version HTTP/1.0\r\n\r\n").or_else(|_| answers(b"\x16\x03\x01\x00\x04\x01\0\0\0")).is_err() {
        assert!(started.elapsed() < Duration::from_secs(90), "etcd on port {port} did not start");
        std::thread::sleep(Duration::from_millis(25));
    }
}

pub fn fresh_prefix() -> String {
    format!("/test-{:016x}", fastrand::u64(..))
}
