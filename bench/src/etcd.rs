//! A fresh etcd with default flags, which ends when it is dropped.

pub(crate) use crate::process;
use crate::process::{Process, free_port};

pub struct Etcd {
    pub url: String,
    _process: Process,
}

impl Etcd {
    /// Returns at once; the server may not answer yet.
    pub fn start() -> Self {
        let [url, peer_url] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let flags = [
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer_url}"),
        ];
        Self { url, _process: Process::start(&flags) }
    }
}
