//! Each fault of a real cluster, and its repair. One ends before the next begins.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::time::sleep;
use trimtab::{DesiredLrp, ErrorCode, json};
use trimtab_schemas::stored::Candidate;

use super::Cluster;
use super::members::TOKEN_TTL;
use super::network::{Node, Trouble};
use crate::insist;
use crate::run::{Run, spoil};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillMember,
    KillEtcdLeader,
    PauseMember,
    PauseEtcdLeader,
    PartitionEtcdLeader,
    LoseQuorum,
    KillLeadingDaemon,
    PauseLeadingDaemon,
    PartitionLeadingDaemon,
    DropReplies,
    Compact,
    FillQuota,
    ExpireTokens,
    CorruptValue,
    NewerFormatValue,
    SubscriberNeverReads,
    RestoreWithBump,
    RestoreWithoutBump,
}

pub const FAULTS: [Fault; 18] = {
    use Fault::*;
    [
        KillMember,
        KillEtcdLeader,
        PauseMember,
        PauseEtcdLeader,
        PartitionEtcdLeader,
        LoseQuorum,
        KillLeadingDaemon,
        PauseLeadingDaemon,
        PartitionLeadingDaemon,
        DropReplies,
        Compact,
        FillQuota,
        ExpireTokens,
        CorruptValue,
        NewerFormatValue,
        SubscriberNeverReads,
        RestoreWithBump,
        RestoreWithoutBump,
    ]
};

const A_WHILE: Duration = Duration::from_millis(1_500);

/// The daemon that leads, once one other than `not` does.
async fn leading(run: &Run, not: Option<usize>) -> usize {
    let find = async || {
        run.work.ledger.catch_up().await;
        let state = run.work.ledger.state();
        let leader = state.leader().and_then(|(key, _)| state.get::<Candidate>(key)?.name.parse().ok());
        leader.filter(|leader| Some(*leader) != not).ok_or(leader)
    };
    insist("an election", find).await
}

/// Until another daemon has led for a while.
async fn depose(run: &Run, leader: usize) {
    leading(run, Some(leader)).await;
    sleep(A_WHILE).await;
}

impl Cluster {
    /// Gives the run to go on with, which after a restore is a new one.
    pub(super) async fn inject(&mut self, fault: Fault, mut run: Run) -> Run {
        let (etcd_leader, leader) = (self.members.leader().await, leading(&run, None).await);
        let member = match fault {
            Fault::KillMember | Fault::PauseMember => (etcd_leader + self.random.usize(1..3)) % 3,
            _ => etcd_leader,
        };
        match fault {
            Fault::KillMember | Fault::KillEtcdLeader => {
                self.members.kill(member).await;
                run.expect_service(A_WHILE).await;
            }
            Fault::PauseMember | Fault::PauseEtcdLeader => {
                self.members.signal(member, "STOP");
                run.expect_service(A_WHILE).await;
                self.members.signal(member, "CONT");
            }
            Fault::PartitionEtcdLeader => {
                self.network.with(Trouble::CutOff(Node::Member(member)), run.expect_service(A_WHILE)).await
            }
            Fault::LoseQuorum => {
                let first = self.random.usize(..3);
                self.members.kill(first).await;
                self.members.kill((first + 1) % 3).await;
                sleep(Duration::from_secs(self.random.u64(2..12))).await;
            }
            Fault::KillLeadingDaemon => {
                self.daemons.running[leader].end("KILL").await;
                depose(&run, leader).await;
                self.daemons.restart(leader).await;
            }
            Fault::PauseLeadingDaemon => {
                self.daemons.running[leader].signal("STOP");
                depose(&run, leader).await;
                self.daemons.running[leader].signal("CONT");
            }
            Fault::PartitionLeadingDaemon => {
                self.network.with(Trouble::CutOff(Node::Daemon(leader)), depose(&run, leader)).await
            }
            Fault::DropReplies => {
                for daemon in (0..6).map(|turn| Node::Daemon(turn % 3)) {
                    self.network.with(Trouble::Unanswered(daemon), sleep(A_WHILE / 5)).await;
                    sleep(A_WHILE / 10).await;
                }
            }
            Fault::Compact => self.compact(&run).await,
            Fault::FillQuota => {
                self.members.fill().await;
                run.until_refused(ErrorCode::NoSpace).await;
                sleep(A_WHILE).await;
                self.members.make_room(async || run.work.ledger.catch_up().await).await;
            }
            Fault::ExpireTokens => {
                self.members.void_tokens().await;
                run.expect_service(TOKEN_TTL).await;
            }
            Fault::CorruptValue => spoil(&*run.work.ledger.backend, true, sleep(A_WHILE * 2)).await,
            Fault::NewerFormatValue => spoil(&*run.work.ledger.backend, false, sleep(A_WHILE * 2)).await,
            Fault::SubscriberNeverReads => self.subscribe_and_never_read(&run, leader).await,
            Fault::RestoreWithBump => run = self.restore(run, true).await,
            Fault::RestoreWithoutBump => run = self.restore(run, false).await,
        }
        self.members.start_the_dead().await;
        self.members.until_all_serve().await;
        run.until_all_write().await;
        run
    }

    /// Under every watch and listing, and past a daemon that cannot follow.
    async fn compact(&mut self, run: &Run) {
        let (ledger, behind) = (&run.work.ledger, Node::Daemon(self.random.usize(..3)));
        let compact = async {
            for _ in 0..5 {
                sleep(A_WHILE / 5).await;
                let revision = ledger.catch_up().await;
                insist("compacting", async || ledger.backend.compact(revision).await).await;
            }
        };
        self.network.with(Trouble::Unanswered(behind), compact).await;
    }

    /// Sends it more than the sockets hold. It stays until the round ends.
    async fn subscribe_and_never_read(&mut self, run: &Run, daemon: usize) {
        let (socket, daemon) = (TcpSocket::new_v4().unwrap(), &self.daemons.running[daemon]);
        socket.set_recv_buffer_size(4096).unwrap();
        let mut stream = socket.connect(daemon.url.trim_start_matches("http://").parse().unwrap()).await.unwrap();
        stream.write_all(b"GET /v1/events?snapshot HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
        let mut start = [0; 12];
        stream.read_exact(&mut start).await.unwrap();
        assert_eq!(&start, b"HTTP/1.1 200");
        self.unread.push(stream);
        for version in 0..12 {
            let bulky = DesiredLrp::new("bulky", "linux")
                .instances(0)
                .action(json!({"version": version, "text": "x".repeat(200_000)}));
            insist("a large write", async || daemon.client.desire_lrp(&bulky).await).await;
        }
        insist("a removal", async || run.work.any_api().remove_desired_lrp("bulky").await).await;
    }

    /// The daemons and subscribers live through it. With no bump, the revision passes theirs before the first daemon looks.
    async fn restore(&mut self, run: Run, bump: bool) -> Run {
        self.members.back_up().await;
        sleep(A_WHILE / 2).await;
        run.until_all_write().await;
        let history = run.cut_short(&self.subscribers).await;
        let reached = history.end.revision;
        self.histories.push(history);
        self.members.restore(bump).await;
        self.subscribers.take();
        let late = if self.random.bool() { 0..3 } else { 0..1 };
        late.clone().for_each(|daemon| self.daemons.running[daemon].signal("STOP"));
        self.members.start_the_dead().await;
        self.members.overtake(reached + 50).await;
        late.for_each(|daemon| self.daemons.running[daemon].signal("CONT"));
        self.start_run().await
    }
}
