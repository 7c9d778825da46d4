//! Three etcd members that demand short-lived tokens, and what an operator can do to them.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use etcd_client::{
    AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions, ConnectOptions, DeleteOptions, Error, Permission,
};
use tempfile::TempDir;
use tokio::task::spawn_blocking;
use trimtab::Etcd;

use super::network::{Network, Node};
use crate::etcd::Member;
use crate::etcd::process::{BINARY, free_port};
use crate::insist;

pub const TOKEN_TTL: Duration = Duration::from_secs(4);
const PASSWORD: &str = "secret";
const QUOTA_BYTES: usize = 32_000_000;

pub struct Members {
    running: [Option<Member>; 3],
    pub client_ports: [u16; 3],
    peer_ports: [u16; 3],
    /// Those of the proxies in front of the peer ports.
    peer_urls: [String; 3],
    folder: TempDir,
}

fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

impl Members {
    pub async fn start(network: &Network) -> Self {
        let [client_ports, peer_ports, proxy_ports] = [(); 3].map(|()| [(); 3].map(|()| free_port()));
        let (peer_urls, folder) = (proxy_ports.map(url), TempDir::new().unwrap());
        for number in 0..3 {
            // A member's requests name its own peer URL.
            let ends = move |request: &str| {
                let named = (0..3).filter(|other| request.contains(&url(proxy_ports[*other])));
                named.chain([number]).map(Node::Member).collect()
            };
            network.proxy(proxy_ports[number], peer_ports[number], ends).await;
        }
        let mut members = Self { running: [None, None, None], client_ports, peer_ports, peer_urls, folder };
        std::fs::write(members.password_file(), PASSWORD).unwrap();
        members.start_the_dead().await;
        let anyone = async || {
            let mut admin = Client::connect([url(client_ports[0])], None).await?;
            admin.put("/started", "", None).await.map(|_| admin)
        };
        let mut admin = insist("starting etcd", anyone).await;
        for name in ["root", "trimtab"] {
            admin.user_add(name, PASSWORD, None).await.unwrap();
            admin.role_add(name).await.unwrap();
            admin.user_grant_role(name, name).await.unwrap();
        }
        admin.role_grant_permission("trimtab", Permission::read_write("/trimtab/").with_prefix()).await.unwrap();
        admin.auth_enable().await.unwrap();
        members.until_all_serve().await;
        members
    }

    /// It signs the tokens too.
    pub fn password_file(&self) -> PathBuf {
        self.folder.path().join("password")
    }

    /// A way in that passes no proxy.
    pub fn direct(&self) -> Etcd {
        Etcd::new(self.client_ports.map(url)).user("root", PASSWORD)
    }

    /// The flags that both the server and a restore take.
    fn identity(&self, number: usize) -> Vec<String> {
        let everyone =
            Vec::from_iter(self.peer_urls.iter().enumerate().map(|(number, url)| format!("m{number}={url}")));
        vec![
            format!("--data-dir={}", self.data(number).display()),
            format!("--name=m{number}"),
            format!("--initial-advertise-peer-urls={}", self.peer_urls[number]),
            format!("--initial-cluster={}", everyone.join(",")),
        ]
    }

    fn data(&self, number: usize) -> PathBuf {
        self.folder.path().join(format!("m{number}"))
    }

    pub async fn start_the_dead(&mut self) {
        for number in 0..3 {
            let mut flags = self.identity(number);
            flags.extend([
                format!("--listen-client-urls={}", url(self.client_ports[number])),
                format!("--advertise-client-urls={}", url(self.client_ports[number])),
                format!("--listen-peer-urls={}", url(self.peer_ports[number])),
                format!("--quota-backend-bytes={QUOTA_BYTES}"),
                format!(
                    "--auth-token=jwt,sign-method=HS256,priv-key={},ttl={TOKEN_TTL:?}",
                    self.password_file().display()
                ),
                "--bcrypt-cost=4".to_owned(),
                "--log-level=error".to_owned(),
            ]);
            if self.running[number].is_none() {
                let folder = self.folder.path().to_owned();
                self.running[number] = Some(spawn_blocking(move || Member::start_in(&folder, &flags)).await.unwrap());
            }
        }
    }

    pub fn signal(&self, number: usize, name: &str) {
        self.running[number].as_ref().unwrap().signal(name);
    }

    pub async fn kill(&mut self, number: usize) {
        self.signal(number, "KILL");
        let dead = self.running[number].take();
        spawn_blocking(|| drop(dead)).await.unwrap();
    }

    /// Repeats `work` on new connections to one member until it works.
    async fn as_root<T>(&self, number: usize, what: &str, work: impl AsyncFn(Client) -> Result<T, Error>) -> T {
        let options = ConnectOptions::new()
            .with_user("root", PASSWORD)
            .with_auto_token_refresh(true)
            .with_timeout(Duration::from_secs(10));
        insist(what, async || {
            work(Client::connect([url(self.client_ports[number])], Some(options.clone())).await?).await
        })
        .await
    }

    pub async fn until_all_serve(&self) {
        for number in 0..3 {
            self.as_root(number, "a member's return", async |mut admin| admin.get("/started", None).await).await;
        }
    }

    pub async fn leader(&self) -> usize {
        let find = async || {
            for number in 0..3 {
                let status = self.as_root(number, "a status", async |mut admin| admin.status().await).await;
                if status.header().is_some_and(|header| header.member_id() == status.leader()) {
                    return Ok(number);
                }
            }
            Err("nobody leads")
        };
        insist("finding etcd's leader", find).await
    }

    /// Any change of users or roles voids every token.
    pub async fn void_tokens(&self) {
        self.as_root(0, "a new role", async |mut admin| admin.role_add(format!("r{}", fastrand::u64(..))).await).await;
    }

    /// As another user of the cluster.
    pub async fn fill(&self) {
        let fill = async |mut admin: Client| loop {
            match admin.put(format!("/junk/{}", fastrand::u64(..)), vec![b'x'; 1_000_000], None).await {
                Err(error) if error.to_string().contains("space exceeded") => return Ok(()),
                other => other?,
            };
        };
        self.as_root(0, "filling the quota", fill).await;
    }

    /// The manual's recovery. `compactable` gives a current revision.
    pub async fn make_room(&self, compactable: impl AsyncFn() -> u64) {
        let recover = async |mut admin: Client| {
            admin.delete("/junk/", Some(DeleteOptions::new().with_prefix())).await?;
            match admin.compact(compactable().await as i64, Some(CompactionOptions::new().with_physical())).await {
                Err(error) if !error.to_string().contains("has been compacted") => return Err(error),
                _ => {}
            }
            for number in 0..3 {
                let defragment = async |mut admin: Client| {
                    admin.defragment().await?;
                    let is_small = admin.status().await?.db_size() < QUOTA_BYTES as i64 / 2;
                    is_small.then_some(()).ok_or(Error::InvalidArgs("it has not compacted yet".to_owned()))
                };
                self.as_root(number, "defragmenting", defragment).await;
            }
            for alarm in admin.alarm(AlarmAction::Get, AlarmType::None, None).await?.alarms() {
                let mut member = AlarmOptions::new();
                member.with_member(alarm.member_id());
                admin.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(member)).await?;
            }
            admin.put("/started", "", None).await
        };
        self.as_root(0, "recovering from a full quota", recover).await;
    }

    /// Writes as another user until the cluster is past `revision`.
    pub async fn overtake(&self, revision: u64) {
        let write = async |mut admin: Client| {
            while admin
                .put("/started", "", None)
                .await?
                .header()
                .is_none_or(|header| header.revision() <= revision as i64)
            {}
            Ok(())
        };
        self.as_root(0, "overtaking", write).await;
    }

    pub async fn back_up(&self) {
        let save = async |mut admin: Client| {
            let (mut parts, mut bytes) = (admin.snapshot().await?, Vec::new());
            while let Some(part) = parts.message().await? {
                bytes.extend(part.blob());
            }
            Ok(bytes)
        };
        std::fs::write(self.folder.path().join("backup.db"), self.as_root(0, "a snapshot", save).await).unwrap();
    }

    /// Kills every member, and puts the backup in place of its data.
    pub async fn restore(&mut self, bump: bool) {
        for number in 0..3 {
            self.kill(number).await;
        }
        for number in 0..3 {
            std::fs::remove_dir_all(self.data(number)).unwrap();
            let mut restore = Command::new(BINARY.with_file_name("etcdutl"));
            restore.args(["snapshot", "restore"]).arg(self.folder.path().join("backup.db")).args(self.identity(number));
            restore.args(if bump { &["--bump-revision=1000000000", "--mark-compacted"][..] } else { &[] });
            let output = spawn_blocking(move || restore.output()).await.unwrap().expect("etcdutl, beside etcd");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
    }
}
