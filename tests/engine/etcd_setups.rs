//! The ways in which people set etcd up, and what a daemon makes of each.

use std::process::Command;

use super::etcd::demand_users;
use crate::support::authority::Authority;
use crate::support::daemon::{Daemon, run, text, trimtab};
use crate::support::etcd::process::{BINARY, Process, free_port};
use crate::support::etcd::{Cluster, SHARED, fresh_prefix};
use crate::support::http::open;
use crate::support::{eventually, lobby, until};

/// A daemon that logs in as a user who has only its prefix.
async fn as_plain_user(cluster: &Cluster, flags: &[&str]) -> Daemon {
    let password = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&password, "secret").unwrap();
    let login = [
        "--etcd",
        &cluster.urls[0],
        "--prefix=/ours",
        "--etcd-user=trimtab",
        "--etcd-password-file",
        text(password.path()),
    ];
    Daemon::start(&[&login, flags].concat()).await
}

async fn says_of_compaction(daemon: &Daemon) -> (String, bool) {
    let warnings =
        daemon.client.status().await.unwrap().warnings.into_iter().filter(|warning| warning.contains("compact"));
    let metrics = open(daemon, "GET /metrics", &[], String::new()).await.text().await.unwrap();
    (warnings.collect(), metrics.contains("\ntrimtab_compaction_refused 1\n"))
}

#[tokio::test]
async fn every_daemon_says_that_compaction_is_refused_until_it_works() {
    let cluster = Cluster::single(&["--bcrypt-cost=4"]);
    demand_users(cluster.client().await).await;
    let (leader, other) =
        (as_plain_user(&cluster, &["--compact", "--retention=2s"]).await, as_plain_user(&cluster, &[]).await);
    for daemon in [&leader, &other] {
        until("the metric rises", async || says_of_compaction(daemon).await.1).await;
        let (warning, _) = says_of_compaction(daemon).await;
        assert!(warning.starts_with("--compact is refused") && warning.contains("permission denied"), "{warning}");
    }
    let login = etcd_client::ConnectOptions::new().with_user("root", "secret");
    let mut root = etcd_client::Client::connect(&cluster.urls, Some(login)).await.unwrap();
    root.user_grant_role("trimtab", "root").await.unwrap();
    until("it is over", async || says_of_compaction(&other).await == (String::new(), false)).await;
}

#[tokio::test]
async fn the_manuals_role_works_with_etcds_own_compaction() {
    let cluster =
        Cluster::single(&["--bcrypt-cost=4", "--auto-compaction-mode=periodic", "--auto-compaction-retention=1s"]);
    demand_users(cluster.client().await).await;
    let daemon = as_plain_user(&cluster, &[]).await;
    daemon.client.desire_lrp(&lobby(1)).await.unwrap();
    until("history is compacted", async || says_of_compaction(&daemon).await == (String::new(), false)).await;
}

#[tokio::test]
async fn a_start_behind_etcds_grpc_proxy_is_refused_with_the_cause() {
    let address = format!("127.0.0.1:{}", free_port());
    let _proxy = Process::start_in(|folder| {
        let mut proxy = Command::new(&*BINARY);
        proxy
            .args(["grpc-proxy", "start", "--endpoints", &SHARED.urls[0], "--listen-addr", &address])
            .current_dir(folder);
        proxy
    });
    let flags = ["serve", "--listen=127.0.0.1:0", "--etcd", &address, "--prefix", &fresh_prefix()];
    run(&mut trimtab(&flags), "")
        .await
        .fails(5, "never reports a watch's progress, which reads wait for; if that is etcd's gRPC proxy");
}

#[tokio::test]
async fn a_daemon_that_starts_before_etcd_waits_unready_and_says_for_what() {
    let authority = Authority::new();
    let ((cert, key), tokens) = (authority.issue("127.0.0.1"), authority.write("tokens", "read for-read"));
    let [etcd, peer, own] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    let mut serve = trimtab(&["serve", "--listen", &own, "--etcd", &etcd, "--log-level=error"]);
    serve.args(["--tls-cert", text(&cert), "--tls-key", text(&key), "--token-file", text(&tokens)]);
    let mut daemon = serve.spawn().unwrap();
    let curl = async |path: &str| {
        let mut curl = tokio::process::Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "-w",
            " %{http_code}",
            "--cacert",
            text(&authority.ca_file),
            &format!("https://{own}/{path}"),
        ]);
        run(curl.stdout(std::process::Stdio::piped()), "").await.out
    };
    until("it is alive", async || curl("healthz").await.ends_with(" 200")).await;
    for (path, status) in [("readyz", " 503"), ("v1/status", " 401")] {
        let answer = curl(path).await;
        assert!(answer.ends_with(status) && !answer.contains(&etcd), "{answer}");
    }
    let client = trimtab::Client::new([format!("https://{own}")])
        .unwrap()
        .ca_file(&authority.ca_file)
        .unwrap()
        .token("for-read")
        .unwrap();
    let refusal = client.status().await.unwrap_err().to_string();
    assert!(refusal.contains(&format!("waiting to start: cannot reach etcd at {etcd}")), "{refusal}");

    let urls = [("listen-client", &etcd), ("advertise-client", &etcd), ("listen-peer", &peer)];
    let _etcd = Process::start(&urls.map(|(flag, address)| format!("--{flag}-urls=http://{address}")));
    assert!(eventually("it serves", async || client.status().await.ok()).await.backend.contains(&etcd));
    assert!(curl("readyz").await.ends_with(" 200") && daemon.try_wait().unwrap().is_none());
}
