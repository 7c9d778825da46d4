//! A fresh etcd with default flags, which ends when it is dropped.

pub(crate) use crate::process;
use crate::process::{Process, free_port};

pub struct Etcd {
    pub url: String,
    _process: Process,
}

fn free_url() -> String {
    format!("http://127.0.0.1:{}", free_port())
}

impl Etcd {
    /// Returns at once; the server may not answer yet.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// For rows that write more than the default quota of 2 GiB.
    pub fn roomy() -> Self {
        Self::start_with(&["--quota-backend-bytes=8589934592".to_owned()])
    }

    fn start_with(flags: &[String]) -> Self {
        Self::member(&free_url(), flags)
    }

    /// Three members, of which none may answer yet.
    pub fn cluster() -> [Self; 3] {
        let members = ["a", "b", "c"].map(|name| (name, free_url()));
        let all = members.each_ref().map(|(name, peer_url)| format!("{name}={peer_url}")).join(",");
        members.map(|(name, peer_url)| {
            let advertised = format!("--initial-advertise-peer-urls={peer_url}");
            Self::member(&peer_url, &[format!("--name={name}"), format!("--initial-cluster={all}"), advertised])
        })
    }

    fn member(peer_url: &str, flags: &[String]) -> Self {
        let url = free_url();
        let urls = [
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer_url}"),
        ];
        Self { url, _process: Process::start(&[&urls, flags].concat()) }
    }
}
