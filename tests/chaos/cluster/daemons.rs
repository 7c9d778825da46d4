//! Three daemons of the built binary, each at an address that outlives it.

use std::cell::RefCell;
use std::fs::File;
use std::path::PathBuf;
use std::rc::Rc;

use trimtab::Client;

use super::members::Members;
use super::network::Network;
use crate::api::{Api, Apis};
use crate::daemon::{Daemon, trimtab};
use crate::etcd::process::free_port;
use crate::run::{LEADER_TTL, PASS_INTERVAL};

pub struct Daemons {
    pub running: Vec<Daemon>,
    flags: Vec<Vec<String>>,
    log: PathBuf,
}

impl Daemons {
    pub async fn start(name: &str, members: &Members, network: &Network) -> Self {
        let log = PathBuf::from(format!("{}/{name}.log", env!("CARGO_TARGET_TMPDIR")));
        File::create(&log).unwrap();
        let mut daemons = Self { running: Vec::new(), flags: Vec::new(), log };
        for number in 0..3 {
            let mut flags = vec![
                format!("--name={number}"),
                format!("--listen=127.0.0.1:{}", free_port()),
                format!("--leader-ttl={LEADER_TTL:?}"),
                format!("--pass-interval={PASS_INTERVAL:?}"),
                format!("--etcd-password-file={}", members.password_file().display()),
                "--etcd-user=trimtab".to_owned(),
                "--retire-delay=1s".to_owned(),
            ];
            for port in members.client_ports {
                flags.push(format!("--etcd={}", network.for_daemon(number, port).await));
            }
            daemons.flags.push(flags);
            daemons.running.push(daemons.spawn(number).await);
        }
        daemons
    }

    async fn spawn(&self, number: usize) -> Daemon {
        let log = File::options().append(true).open(&self.log).unwrap();
        Daemon::spawn(trimtab(&["serve"]).args(&self.flags[number]).stderr(log)).await
    }

    pub async fn restart(&mut self, number: usize) {
        self.running[number] = self.spawn(number).await;
    }

    pub fn apis(&self) -> Apis {
        let everyone =
            |first| Client::new(self.running.iter().cycle().skip(first).take(3).map(|daemon| &daemon.url)).unwrap();
        let each = self
            .running
            .iter()
            .enumerate()
            .map(|(number, daemon)| Api::Daemon(daemon.client.clone(), everyone(number)));
        Rc::new(RefCell::new(each.collect()))
    }

    /// Fails unless each shuts down cleanly, and none ever panicked.
    pub async fn stop(mut self) {
        for daemon in &mut self.running {
            assert!(daemon.end("TERM").await.success(), "a daemon failed; see {}", self.log.display());
        }
        assert!(!std::fs::read_to_string(&self.log).unwrap().contains("panicked"), "see {}", self.log.display());
    }
}
