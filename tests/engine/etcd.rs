//! What only a real etcd can do to us: members that fail, limits, quotas, tokens and TLS.

use std::time::Duration;

use etcd_client::{
    AlarmAction, AlarmOptions, AlarmType, Certificate, ConnectOptions, Identity, Permission, TlsOptions,
};
use futures_util::future::join_all;
use trimtab::{DesiredLrp, ErrorCode, Etcd, Query, Store, Timing, WatchOptions, json};
use trimtab_engine::backend::etcd::EtcdBackend;
use trimtab_engine::backend::{Backend, Fault};

use crate::support::authority::Authority;
use crate::support::daemon::{Daemon, run, text, trimtab};
use crate::support::etcd::{Cluster, SHARED, fresh_prefix};
use crate::support::{PATIENCE, code, eventually, lobby, process, seconds, take, until};

async fn open(etcd: Etcd) -> Store {
    let patient = Timing::default().open_timeout(PATIENCE).call_timeout(PATIENCE);
    Store::builder().timing(patient).open_etcd(etcd).await.unwrap()
}

async fn refusal(etcd: Etcd) -> String {
    let hasty = Timing::default().open_timeout(Duration::from_millis(100));
    Store::builder().timing(hasty).open_etcd(etcd).await.unwrap_err().to_string()
}

fn large(guid: &str, bytes: usize) -> DesiredLrp {
    process(guid, 0).action(json!("x".repeat(bytes)))
}

/// The user `trimtab`, whose password is `secret`, may use `/ours`.
pub(super) async fn demand_users(mut admin: etcd_client::Client) {
    for name in ["root", "trimtab"] {
        admin.user_add(name, "secret", None).await.unwrap();
        admin.role_add(name).await.unwrap();
        admin.user_grant_role(name, name).await.unwrap();
    }
    admin.role_grant_permission("trimtab", Permission::read_write("/ours/").with_prefix()).await.unwrap();
    admin.auth_enable().await.unwrap();
}

/// A member named `etcd.test` that wants a client certificate.
fn demanding_certificates(authority: &Authority) -> Cluster {
    let ((cert, key), ca) = (authority.issue("etcd.test"), &authority.ca_file);
    let flags = [("cert", &cert), ("key", &key), ("trusted-ca", ca)]
        .map(|(flag, path)| format!("--{flag}-file={}", path.display()));
    let flags = [&flags[0], &flags[1], &flags[2], "--client-cert-auth", "--bcrypt-cost=4"];
    Cluster::start(1, "https", &flags, &[&cert, &key, ca])
}

async fn member_in_use(store: &Store, cluster: &Cluster) -> usize {
    let backend = store.status().await.unwrap().backend;
    cluster.urls.iter().position(|url| backend.contains(&format!("{url},"))).unwrap()
}

#[tokio::test]
async fn no_call_fails_and_no_event_is_lost_when_the_member_in_use_freezes_or_dies() {
    let cluster = Cluster::start(3, "http", &[], &[]);
    let store = open(cluster.config("/ours").attempt_timeout(seconds(1))).await;
    let (lrps, mut watch) = (store.lrps(), store.watch(WatchOptions::new()).await.unwrap());
    let create_many = async |round: &str| {
        // Creating is not safe to repeat, so a write that landed twice would fail.
        let create =
            async |number| lrps.change_desired_lrp(None, Some(&process(&format!("{round}-{number}"), 0))).await;
        join_all((0..20).map(create)).await.into_iter().for_each(|result| drop(result.unwrap()));
    };

    let frozen = member_in_use(&store, &cluster).await;
    cluster.signal(frozen, "STOP");
    create_many("frozen").await;
    let killed = member_in_use(&store, &cluster).await;
    assert_ne!(killed, frozen);
    cluster.signal(frozen, "CONT");
    cluster.signal(killed, "KILL");
    create_many("killed").await;

    let mut seen: Vec<_> =
        take(&mut watch, 40).await.iter().map(|event| event.change.process_guid().unwrap().to_owned()).collect();
    seen.sort();
    let stored = open(cluster.config("/ours")).await.lrps().get_all_desired_lrps(&Query::all()).await.unwrap().items;
    assert_eq!(stored.into_iter().map(|lrp| lrp.process_guid).collect::<Vec<_>>(), seen);
}

#[tokio::test]
async fn a_member_without_quorum_gives_no_answer_and_ends_its_watches() {
    let cluster = Cluster::start(3, "http", &[], &[]);
    let alone = Etcd::new([&cluster.urls[0]]);
    let store = open(alone.clone()).await;
    store.lrps().desire_lrp(&lobby(0)).await.unwrap();
    let hasty =
        Store::builder().timing(Timing::default().call_timeout(seconds(2))).open_etcd(alone.clone()).await.unwrap();
    let backend = EtcdBackend::new(alone).unwrap();
    let mut feed = backend.watch(backend.revision().await.unwrap(), false).await.unwrap();

    (1..3).for_each(|member| cluster.signal(member, "STOP"));
    assert_eq!(code(hasty.lrps().get_desired_lrp("lobby").await), ErrorCode::Unavailable);
    let ended =
        eventually("the watch fails", async || tokio::time::timeout(PATIENCE, feed.next()).await.unwrap().err()).await;
    assert!(matches!(&ended, Fault::Interrupted(cause) if cause.contains("no leader")), "{ended:?}");

    (1..3).for_each(|member| cluster.signal(member, "CONT"));
    assert_eq!(store.lrps().scale_lrp("lobby", 1).await.unwrap().record.tag.unwrap().counter, 1);
}

#[tokio::test]
async fn listings_and_catch_ups_far_over_four_mebibytes_arrive_whole() {
    let etcd = SHARED.config(&fresh_prefix());
    let writer = open(etcd.clone()).await;
    let start = writer.revision().await.unwrap();
    let write =
        async |number: usize| writer.lrps().desire_lrp(&large(&format!("p{number}"), 300_000 + number * 20_000)).await;
    for _ in 0..2 {
        join_all((0..16).map(write)).await.into_iter().for_each(|result| drop(result.unwrap()));
        writer.lrps().desire_lrp(&large("p0", 1_040_000)).await.unwrap();
    }

    let reader = open(etcd).await;
    let all = async |store: &Store| store.lrps().get_all_desired_lrps(&Query::all()).await.unwrap().items;
    assert!(all(&reader).await.len() == 16 && all(&reader).await == all(&writer).await);
    let history =
        async |store: &Store| take(&mut store.watch(WatchOptions::new().after(start)).await.unwrap(), 19).await;
    assert!(history(&reader).await == history(&writer).await);
}

#[tokio::test]
async fn a_prefix_sees_no_neighbour_and_reads_do_not_wait_on_their_writes() {
    let prefix = fresh_prefix();
    let ours = open(SHARED.config(&prefix)).await;
    for neighbour in [format!("{prefix}0"), format!("{prefix}/staging")] {
        let theirs = open(SHARED.config(&neighbour)).await;
        theirs.lrps().desire_lrp(&lobby(1)).await.unwrap();
        let listing = ours.lrps().get_all_desired_lrps(&Query::all()).await.unwrap();
        assert_eq!((listing.items, listing.unreadable), (vec![], vec![]));
    }
}

#[tokio::test]
async fn tighter_limits_than_we_were_told_of_split_batches_and_refuse_only_what_cannot_fit() {
    let cluster = Cluster::single(&["--max-txn-ops=20", "--max-request-bytes=100000"]);
    let lrps = open(cluster.config("/ours")).await.lrps();
    let (wide, heavy) = (lobby(300), large("heavy", 200_000));
    let (wide, heavy) = tokio::join!(lrps.desire_lrp(&wide), lrps.desire_lrp(&heavy));
    assert_eq!((wide.is_ok(), code(heavy)), (true, ErrorCode::Invalid));
    assert_eq!(lrps.instance_status("lobby").await.unwrap().items.len(), 300);
}

#[tokio::test]
async fn a_full_database_refuses_puts_still_removes_and_recovers() {
    let cluster = Cluster::single(&["--quota-backend-bytes=4000000"]);
    let store = open(cluster.config("/ours")).await;
    let lrps = store.lrps();
    lrps.desire_lrp(&lobby(3)).await.unwrap();
    let mut stored = Vec::new();
    let full = eventually("the quota fills", async || {
        let guid = format!("p{:03}", stored.len());
        lrps.desire_lrp(&large(&guid, 200_000)).await.map(|_| stored.push(guid)).err()
    })
    .await;
    assert_eq!((full.code(), full.outcome_unknown()), (ErrorCode::NoSpace, false));
    assert_eq!(lrps.get_all_desired_lrps(&Query::all()).await.unwrap().items.len(), stored.len() + 1);
    assert_eq!(code(lrps.scale_lrp("lobby", 4).await), ErrorCode::NoSpace);
    assert!(store.status().await.unwrap().warnings.iter().any(|warning| warning.contains("NOSPACE")));

    let reopened = open(cluster.config("/ours")).await.lrps();
    for guid in stored.iter().map(String::as_str).chain(["lobby"]) {
        assert_eq!(reopened.remove_desired_lrp(guid).await, Ok(true));
    }
    assert_eq!(lrps.get_all_actual_lrps(&Query::all()).await.unwrap().items, []);

    let (mut client, revision) = (cluster.client().await, store.revision().await.unwrap());
    client.compact(revision as i64, Some(etcd_client::CompactionOptions::new().with_physical())).await.unwrap();
    client.defragment().await.unwrap();
    for alarm in client.alarm(AlarmAction::Get, AlarmType::None, None).await.unwrap().alarms() {
        let mut member = AlarmOptions::new();
        member.with_member(alarm.member_id());
        client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(member)).await.unwrap();
    }
    lrps.desire_lrp(&lobby(1)).await.unwrap();
}

#[tokio::test]
async fn a_user_with_only_its_prefix_works_and_outlives_its_tokens() {
    let cluster = Cluster::single(&["--auth-token-ttl=1", "--bcrypt-cost=4"]);
    demand_users(cluster.client().await).await;

    let ours = cluster.config("/ours");
    assert!(refusal(ours.clone()).await.contains("user name is empty"));
    assert!(refusal(ours.clone().user("trimtab", "wrong")).await.contains("authentication failed"));
    assert!(refusal(cluster.config("/theirs").user("trimtab", "secret")).await.contains("permission denied"));

    let ours = ours.user("trimtab", "secret");
    let store = Store::builder().converge(true).open_etcd(ours.clone()).await.unwrap();
    store.lrps().desire_lrp(&lobby(1)).await.unwrap();
    until("it leads", async || store.status().await.unwrap().is_leader).await;

    // Nothing uses these two's tokens, so they lapse. Then one makes a plain call, and the other opens a watch.
    let (caller, watcher) = (EtcdBackend::new(ours.clone()).unwrap(), open(ours).await);
    caller.ready().await.unwrap();
    let idle = EtcdBackend::new(cluster.config("/ours").user("trimtab", "secret")).unwrap();
    idle.ready().await.unwrap();
    tokio::time::sleep(seconds(3)).await;
    caller.revision().await.unwrap();
    let first_update = async || idle.watch(1, false).await?.next().await;
    assert!(matches!(first_update().await, Err(fault) if fault.is_transient()));
    assert!(!first_update().await.unwrap().changes.is_empty());
    assert_eq!(take(&mut watcher.watch(WatchOptions::new().after(1)).await.unwrap(), 2).await.len(), 2);
    store.lrps().scale_lrp("lobby", 2).await.unwrap();
}

#[tokio::test]
async fn tls_needs_the_right_authority_name_and_client_certificate() {
    let authority = Authority::new();
    let (cluster, (client_cert, client_key)) = (demanding_certificates(&authority), authority.issue("client.test"));
    let ca = authority.ca_file.clone();

    let trusting = cluster.config("/ours").ca_file(&ca);
    let complete = trusting.clone().server_name("etcd.test").client_certificate(&client_cert, &client_key);
    let store = open(complete.clone()).await;
    assert_eq!(store.lrps().desire_lrp(&lobby(1)).await.unwrap().record.instances, 1);

    assert!(refusal(complete.clone().ca_file(&client_cert)).await.contains("UnknownIssuer"));
    assert!(refusal(complete.clone().server_name("other.test")).await.contains("not valid for name"));
    assert!(refusal(trusting.server_name("etcd.test")).await.starts_with("cannot reach etcd"));
    assert!(refusal(complete.ca_file("nowhere.pem")).await.contains("cannot read nowhere.pem"));
}

#[tokio::test]
async fn watches_that_nobody_reads_hold_up_no_other_call() {
    let etcd = SHARED.config(&fresh_prefix());
    let lrps = open(etcd.clone()).await.lrps();
    for number in 0..4 {
        lrps.desire_lrp(&large(&format!("p{number}"), 900_000)).await.unwrap();
    }
    let backend = EtcdBackend::new(etcd.attempt_timeout(PATIENCE)).unwrap();
    let mut unread = Vec::new();
    for _ in 0..4 {
        unread.push(backend.watch(1, true).await.unwrap());
    }
    // This needs the same history, so it ends only after the others have had their chance to fill the connection.
    let mut read = backend.watch(1, false).await.unwrap();
    tokio::time::timeout(PATIENCE, read.next()).await.expect("the connection is stalled").unwrap();
    backend.revision().await.unwrap();
}

#[tokio::test]
async fn the_daemon_reaches_an_etcd_that_demands_tls_a_certificate_and_a_password() {
    let authority = Authority::new();
    let (cluster, (cert, key)) = (demanding_certificates(&authority), authority.issue("client.test"));
    let [ca_pem, cert_pem, key_pem] = [&authority.ca_file, &cert, &key].map(|path| std::fs::read(path).unwrap());
    let tls = TlsOptions::new().domain_name("etcd.test").ca_certificate(Certificate::from_pem(ca_pem));
    let options = ConnectOptions::new().with_tls(tls.identity(Identity::from_pem(cert_pem, key_pem)));
    demand_users(etcd_client::Client::connect(&cluster.urls, Some(options)).await.unwrap()).await;

    let (password, wrong) = (authority.write("password", "secret\r\n"), authority.write("wrong", "guess"));
    let flags = [
        ["--etcd", &cluster.urls[0], "--prefix", "/ours"],
        ["--etcd-ca-file", text(&authority.ca_file), "--etcd-server-name", "etcd.test"],
        ["--etcd-cert", text(&cert), "--etcd-key", text(&key)],
        ["--etcd-user", "trimtab", "--etcd-password-file", text(&password)],
    ];
    let daemon = Daemon::start(&flags.concat()).await;
    daemon.client.desire_lrp(&lobby(1)).await.unwrap();
    until("it leads", async || daemon.client.status().await.unwrap().is_leader).await;
    assert!(run(trimtab(&["export"]).args(flags.concat()), "").await.ok().contains("desired/lobby"));

    let refused = async |part: usize, instead: &[&str], code: i32, says: &str| {
        let others = flags.iter().enumerate().filter(|(position, _)| *position != part).flat_map(|(_, flags)| flags);
        let ran = run(trimtab(&["serve", "--listen", "127.0.0.1:0"]).args(others).args(instead), "").await;
        assert!(!ran.err.contains("secret") && !ran.err.contains("guess"), "{ran:?}");
        ran.fails(code, says);
    };
    let swapped = ["--etcd-cert", text(&authority.ca_file), "--etcd-key", text(&key)];
    let (not_an_authority, guessing) =
        (["--etcd-ca-file", text(&key)], ["--etcd-user", "trimtab", "--etcd-password-file", text(&wrong)]);
    tokio::join!(
        refused(
            1,
            &["--etcd-server-name", "etcd.test"],
            5,
            "UnknownIssuer; name the authority that signed it, with --etcd-ca-file"
        ),
        refused(1, &not_an_authority, 2, "etcd-ca-file: holds no certificate"),
        refused(2, &swapped, 2, "etcd-key: is not the key"),
        refused(3, &[], 5, "permission denied"),
        refused(3, &guessing, 5, "authentication failed"),
    );
}
