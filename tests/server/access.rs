//! TLS, tokens and roles, on the built binary.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::client::conn::http2;
use hyper_util::rt::TokioExecutor;
use tempfile::TempDir;
use tower_service::Service;
use trimtab::{
    ActualState, AllocationRequest, CellRegistration, Client, DesiredLrp, Effect, ErrorCode, EventKind, Query,
    ServerSelector, ServerSpec, ServerTemplate, ServerUpdate, StopRequest, StreamExt, WatchOptions, WorkloadPhase,
    json,
};

use crate::support::authority::Authority;
use crate::support::cell::{Cell, shell};
use crate::support::daemon::{Daemon, run, text, trimtab};
use crate::support::http::{open, send, send_with};
use crate::support::servers::{phase, server, spec};
use crate::support::{address, code, holder, lobby, next_item, until};

const TOKENS: &str = "admin for-admin\nread for-read\ncell:ash for-cell\nallocator for-allocator\nrouter for-router\n\
                      deploy for-deploy\nlogs for-logs\n";

struct Secured {
    daemon: Daemon,
    authority: Authority,
    folder: TempDir,
}

impl Secured {
    async fn start(with_tls: bool, tokens: impl AsRef<[u8]>) -> Self {
        let (authority, folder) = (Authority::new(), TempDir::new().unwrap());
        let ((cert, key), tokens) = (authority.issue("127.0.0.1"), authority.write("tokens", tokens));
        let mut flags = vec!["--data-dir", text(folder.path()), "--token-file", text(&tokens)];
        flags.extend(with_tls.then_some(["--tls-cert", text(&cert), "--tls-key", text(&key)]).into_iter().flatten());
        flags.extend(["--log-level", "debug"]);
        Self { daemon: Daemon::logging_to(&folder.path().join("log"), &flags).await, authority, folder }
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Sends SIGHUP, and waits for the log to say this once more.
    async fn reload(&self, says: &str) {
        let before = self.log().matches(says).count();
        self.daemon.signal("HUP");
        until(says, async || self.log().matches(says).count() > before).await;
    }

    fn trusting(&self) -> Client {
        self.daemon.client.clone().ca_file(&self.authority.ca_file).unwrap()
    }

    fn client(&self, role: &str) -> Client {
        self.trusting().token(&format!("for-{role}")).unwrap()
    }

    /// The window is small, so the daemon cannot run far ahead of the reader.
    async fn http2(&self) -> http2::SendRequest<String> {
        let mut connector = self.authority.connector().enable_http2().build();
        let stream = connector.call(self.daemon.url.parse().unwrap()).await.unwrap();
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let (sender, connection) = builder.initial_stream_window_size(32 * 1024).handshake(stream).await.unwrap();
        tokio::spawn(connection);
        sender
    }
}

/// Those that a role may call, by name, and those that are open.
async fn callable(daemon: &Daemon, authorization: &str) -> BTreeSet<String> {
    let document: serde_json::Value = serde_json::from_str(include_str!("../../schemas/json/openapi.json")).unwrap();
    let mut names = BTreeSet::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        let path = path.split('/').map(|part| match part {
            "{cell_id}" => "ash",
            _ if part.starts_with('{') => "0",
            _ => part,
        });
        let path = Vec::from_iter(path).join("/");
        for (method, operation) in operations.as_object().unwrap() {
            let line = format!("{} {path}", method.to_uppercase());
            let response = open(daemon, &line, &[("authorization", authorization)], String::new()).await;
            let status = response.status();
            // A cell that may use the route is still refused a record that is not its own.
            let is_shut_out = status == 401 || (status == 403 && response.text().await.unwrap().contains("role is"));
            let listed = operation["security"].as_array().is_none_or(|roles| {
                roles.iter().any(|role| authorization == format!("Bearer for-{}", role["token"][0].as_str().unwrap()))
            });
            assert_eq!(listed, !is_shut_out, "{line} with {authorization}: {status}");
            names.extend(listed.then(|| format!("{method} {}", operation["operationId"].as_str().unwrap())));
        }
    }
    names
}

#[tokio::test]
async fn each_role_may_call_just_its_own_routes() {
    let Secured { daemon, .. } = &Secured::start(false, TOKENS).await;
    let named = |names: &BTreeSet<String>, reads: bool| {
        let some =
            names.iter().filter_map(|name| name.split_once(' ')).filter(|(method, _)| (*method == "get") == reads);
        Vec::from_iter(BTreeSet::from_iter(some.map(|(_, name)| name))).join(" ")
    };
    for stranger in ["", "Bearer for-nobody", "for-admin"] {
        let open = callable(daemon, stranger).await;
        assert_eq!((&*named(&open, true), &*named(&open, false)), ("healthy page page_file page_redirect ready", ""));
    }
    let admin = callable(daemon, "Bearer for-admin").await;
    let read = callable(daemon, "Bearer for-read").await;
    let but_for_backups = named(&admin, true).replace("export ", "");
    let records = ["get_secret ", "list_secrets ", "read_logs "]
        .iter()
        .fold(but_for_backups.clone(), |all, name| all.replace(name, ""));
    assert_eq!((named(&read, true), &*named(&read, false)), (records.clone(), "dry_run interpret"));
    let deploy = callable(daemon, "Bearer for-deploy").await;
    assert_eq!(named(&deploy, true), but_for_backups.replace("get_secret ", ""));
    assert_eq!(
        named(&deploy, false),
        "abort_rollout add_member cancel_task delete_domain delete_game_server delete_group delete_interpreter delete_member \
         delete_object delete_port_range delete_rollout delete_route delete_secret delete_task desire_lrp dry_run interpret \
         judge_rollout promote_rollout put_game_server put_group put_interpreter put_object put_port_range put_rollout \
         put_route put_secret put_task remove_desired_lrp request_stops restart_lrp retire_actual_lrp retry_rollout scale_lrp \
         scale_object set_rollout_rule set_rollout_weight undo_lrp undo_rollout update_member update_secret upsert_domain \
         write_object"
    );
    let logs = callable(daemon, "Bearer for-logs").await;
    assert_eq!(
        (&*named(&logs, true), &*named(&logs, false)),
        ("healthy page page_file page_redirect read_logs ready", "")
    );
    let cell = callable(daemon, "Bearer for-cell").await;
    assert_eq!(named(&cell, true), records.replace("metrics ", "").replace("get_task", "get_secret get_task"));
    let allocator = callable(daemon, "Bearer for-allocator").await;
    assert_eq!(
        named(&allocator, true),
        "describe_api get_allocation get_game_server healthy list_allocations list_game_servers page page_file \
         page_redirect ready watch"
    );
    assert_eq!(named(&allocator, false), "allocate_server release_server reserve_game_server unreserve_game_server");
    assert_eq!(
        named(&cell, false),
        "allocate_ports allocate_server claim_actual_lrp confirm_cell crash_actual_lrp end_cell_presence \
         evacuate_actual_lrp feed_logs heartbeat_cell ping_game_server release_ports release_server remove_actual_lrp report_instance \
         report_task report_workload reserve_game_server resolve_stop_request run_actual_lrp set_ports_used start_task unreserve_game_server \
         update_game_server"
    );

    let router = callable(daemon, "Bearer for-router").await;
    assert_eq!(
        (&*named(&router, true), &*named(&router, false)),
        ("healthy page page_file page_redirect ready traefik_configuration", "")
    );
    for (role, status) in [("read", 403), ("cell", 403), ("router", 200)] {
        let authorization = format!("Bearer for-{role}");
        let named = send_with(daemon, "GET /v1/traefik?router=edge", &[("authorization", &authorization)], "").await;
        assert_eq!(named.status, status, "{role}");
    }

    let forget = send_with(daemon, "DELETE /v1/cells/ash?forget", &[("authorization", "Bearer for-cell")], "").await;
    assert_eq!(forget.problem(), "403 Forbidden");
    for line in ["GET /v1/status", "GET /nowhere", "POST /healthz"] {
        let answer = send(daemon, line, "").await;
        assert_eq!(answer.problem(), "401 Unauthenticated");
        assert_eq!(answer.headers["www-authenticate"], "Bearer");
    }
}

#[tokio::test]
async fn a_client_needs_the_right_authority_name_and_token() {
    let utf16: Vec<u8> =
        format!("\u{feff}{}", TOKENS.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let secured = Secured::start(true, utf16).await;
    let (daemon, admin, stranger) = (&secured.daemon, secured.client("admin"), Authority::new());
    admin.desire_lrp(&lobby(1)).await.unwrap();
    assert!(!format!("{admin:?}").contains("for-admin"));

    let refusal = async |client: Client| {
        let error = client.desire_lrp(&lobby(2)).await.unwrap_err();
        assert!(!error.outcome_unknown(), "{error}");
        error
    };
    assert_eq!(refusal(secured.trusting()).await.code(), ErrorCode::Unauthenticated);
    assert_eq!(refusal(secured.client("nobody")).await.code(), ErrorCode::Unauthenticated);
    assert_eq!(
        refusal(secured.client("read")).await.detail(),
        "this token's role is read, and this call is for: admin, deploy"
    );
    assert!(refusal(daemon.client.clone()).await.detail().contains("invalid peer certificate"));
    assert!(
        refusal(admin.clone().ca_file(&stranger.ca_file).unwrap()).await.detail().contains("invalid peer certificate")
    );
    let by_name = Client::new([daemon.url.replace("127.0.0.1", "localhost")]).unwrap();
    assert!(
        refusal(by_name.ca_file(&secured.authority.ca_file).unwrap()).await.detail().contains("not valid for name")
    );
    let plain = Client::new([daemon.url.replace("https", "http")]).unwrap();
    assert!(plain.status().await.unwrap_err().detail().contains("use https://"));
    assert!(plain.ca_file(&stranger.ca_file).unwrap_err().detail().contains("must be https"));
    for token in ["", "two words", "a\r\nb: c"] {
        assert_eq!(code(admin.clone().token(token)), ErrorCode::Invalid);
    }

    let command = |line: &str, token: &str| {
        let mut command = daemon.command(line);
        command.env("TRIMTAB_CA_FILE", &secured.authority.ca_file).env("TRIMTAB_TOKEN", token);
        async move { run(&mut command, "").await }
    };
    assert_eq!(command("get -o json", "for-read\n").await.json()["items"][0]["instances"], 1);
    command("scale lobby 2", "for-read").await.fails(7, "this token's role is read");
    command("status", "").await.fails(7, "needs a token");
    assert!(!command("status --help", "for-read").await.ok().contains("for-read"));
}

#[tokio::test]
async fn a_cell_and_a_matchmaker_do_their_work_with_their_own_tokens() {
    let secured = Secured::start(true, TOKENS).await;
    let (admin, allocator) = (secured.client("admin"), secured.client("allocator"));
    let access = format!("--server {} --ca-file {}", secured.daemon.url, text(&secured.authority.ca_file));
    let folder = TempDir::new().unwrap();
    let other = format!("cell --id birch {access} --token for-cell --data-dir {}", text(folder.path()));
    run(&mut trimtab(&Vec::from_iter(other.split(' '))), "").await.fails(7, "this token is for the cell ash");
    let _cell = Cell::start(&format!("cell --id ash {access} --token for-cell")).await;
    let mut events = allocator.watch(WatchOptions::new()).await.unwrap();

    let ready = "import os, time, urllib.request as web; \
                 web.urlopen('http://127.0.0.1:%s/ready' % os.environ['AGONES_SDK_HTTP_PORT'], b'{}'); time.sleep(600)";
    let fleet: DesiredLrp =
        shell("arena", 1, &format!("exec python3 -c \"{ready}\"")).game_server(ServerTemplate::new("eu"));
    admin.desire_lrp(&fleet).await.unwrap();
    until("a match has a server", async || allocator.allocate_server(&AllocationRequest::new("eu")).await.is_ok())
        .await;
    loop {
        match events.next().await.unwrap().unwrap().kind() {
            EventKind::AllocationCreated => break,
            other => assert!(other.as_str().starts_with("game_server_"), "an allocator heard {other}"),
        }
    }
    let beyond = allocator.watch(WatchOptions::new().snapshot(true).kinds([EventKind::DesiredCreated])).await;
    assert_eq!(beyond.err().unwrap().code(), ErrorCode::Forbidden);

    admin.desire_lrp(&shell("brief", 1, "exit 3")).await.unwrap();
    let crashed = Query::all().state(ActualState::Crashed);
    until("a crash is reported", async || !admin.get_all_actual_lrps(&crashed).await.unwrap().items.is_empty()).await;
}

#[tokio::test]
async fn a_bad_file_is_named_before_the_store_is_touched() {
    let (authority, folder) = (Authority::new(), TempDir::new().unwrap());
    let ((cert, key), (_, other_key)) = (authority.issue("127.0.0.1"), authority.issue("other.test"));
    let cut = authority.write("cut.pem", &std::fs::read(&key).unwrap()[..100]);
    let (swapped, data) = (authority.write("swapped", "# ours\nsecret admin\n"), folder.path().join("data"));
    let (cert, key) = (text(&cert), text(&key));
    for (flags, says) in [
        (vec!["--tls-cert", cert], "--tls-key"),
        (vec!["--token", "secret"], "a daemon takes --token-file"),
        (vec!["--tls-cert", key, "--tls-key", cert], "holds no certificate"),
        (vec!["--tls-cert", cert, "--tls-key", cert], "holds no private key"),
        (vec!["--tls-cert", cert, "--tls-key", text(&other_key)], "tls-key: is not the key of the first certificate"),
        (vec!["--tls-cert", cert, "--tls-key", text(&cut)], "is cut short or damaged"),
        (vec!["--tls-cert", cert, "--tls-key", "a secret"], "tls-key: names no file"),
        (vec!["--token-file", "admin secret"], "token-file: the file: cannot be read"),
        (vec!["--token-file", text(&swapped)], "token-file: line 2: must start with one of"),
    ] {
        let ran = run(trimtab(&["serve", "--listen", "127.0.0.1:0", "--data-dir", text(&data)]).args(flags), "").await;
        assert!(!ran.err.contains("secret") && !data.exists(), "{ran:?}");
        ran.fails(2, says);
    }
}

#[tokio::test]
async fn a_stalled_handshake_sent_nothing_so_a_write_fails_over() {
    let (secured, silent) = (Secured::start(true, TOKENS).await, TcpListener::bind("127.0.0.1:0").unwrap());
    let servers = [format!("https://{}", silent.local_addr().unwrap()), secured.daemon.url.clone()];
    let client = Client::new(servers).unwrap().ca_file(&secured.authority.ca_file).unwrap().token("for-admin").unwrap();
    assert_eq!(client.desire_lrp(&lobby(1)).await.unwrap().effect, Effect::Created);
}

#[tokio::test]
async fn http2_carries_calls_and_events_and_is_guarded_too() {
    let secured = Secured::start(true, TOKENS).await;
    let url = &secured.daemon.url;
    let sender = secured.http2().await;
    let send = async |method: &str, uri: String, token: &str, body: String| {
        let request =
            hyper::Request::builder().method(method).uri(uri).header("authorization", format!("Bearer {token}"));
        sender.clone().send_request(request.body(body).unwrap()).await.unwrap()
    };

    let mut events = send("GET", format!("{url}/v1/events"), "for-read", String::new()).await.into_body();
    let large = json!(lobby(0).action(json!({"text": "x".repeat(900_000)}))).to_string();
    let created = send("PUT", format!("{url}/v1/desired-lrps/lobby"), "for-admin", large).await;
    assert_eq!(created.status(), 201);
    assert!(created.collect().await.unwrap().to_bytes().len() > 900_000);
    let mut heard = Vec::new();
    while !String::from_utf8_lossy(&heard).contains("event: desired_created") {
        heard.extend(events.frame().await.unwrap().unwrap().into_data().unwrap());
    }
    assert_eq!(send("GET", format!("{url}/v1/status"), "wrong", String::new()).await.status(), 401);
    assert_eq!(
        send("GET", "https://other.example/v1/status".to_owned(), "for-read", String::new()).await.status(),
        403
    );
}

#[tokio::test]
async fn dev_ends_if_its_own_cell_is_refused() {
    let (authority, folder) = (Authority::new(), TempDir::new().unwrap());
    let tokens = authority.write("tokens", TOKENS);
    let mut dev =
        trimtab(&["dev", "--listen", "127.0.0.1:0", "--data-dir", text(folder.path()), "--token-file", text(&tokens)]);
    dev.env("TRIMTAB_CA_FILE", &authority.ca_file).env("TRIMTAB_TOKEN", "for-read");
    run(&mut dev, "").await.fails(7, "the built-in cell: this token's role is read");
    run(dev.env_remove("TRIMTAB_TOKEN"), "").await.fails(7, "a token of the role cell:dev or admin");
}

#[tokio::test]
async fn a_cell_can_touch_nothing_of_another_cell() {
    let secured = Secured::start(true, format!("{TOKENS}cell:birch for-birch")).await;
    let [admin, ash, birch] = ["admin", "cell", "birch"].map(|role| secured.client(role));
    let registration = |id: &str| CellRegistration::new(id, "other").ttl(Duration::from_secs(600));
    ash.heartbeat_cell(&registration("ash")).await.unwrap();
    birch.heartbeat_cell(&registration("birch")).await.unwrap();
    admin.desire_lrp(&lobby(2)).await.unwrap();
    let (theirs, stop) = (holder(0, "k1@birch"), StopRequest::new("lobby", 0, "k1"));
    birch.report_actual_lrp_as_running(&theirs, &address()).await.unwrap();
    admin.request_stop_lrp_instances(std::slice::from_ref(&stop)).await.unwrap();
    birch.report_actual_lrp_as_starting(&holder(1, "k2@birch")).await.unwrap();
    for name in ["taken", "idle"] {
        admin.put_game_server(&server(name, spec("birch"))).await.unwrap();
        birch.report_workload("eu", name, &phase(WorkloadPhase::Running)).await.unwrap();
    }
    admin.put_game_server(&server("homeless", ServerSpec::new())).await.unwrap();
    let naming = |name: &str| AllocationRequest::new("eu").selector(ServerSelector::default().name(name));
    birch.allocate_server(&naming("taken").request_key("m1")).await.unwrap();

    let before = admin.status().await.unwrap().revision;
    let codes = [
        code(ash.heartbeat_cell(&registration("birch")).await),
        code(ash.end_cell_presence("birch").await),
        code(ash.report_actual_lrp_as_starting(&holder(1, "k2@birch")).await),
        code(ash.report_actual_lrp_as_running(&holder(1, "k2@birch"), &address()).await),
        code(ash.crash_actual_lrp(&theirs, "").await),
        code(ash.evacuate_actual_lrp(&theirs).await),
        code(
            ash.report_instance(&trimtab::InstanceReport::new(theirs.clone(), trimtab::InstancePhase::Starting)).await,
        ),
        code(ash.remove_actual_lrp_for_index("lobby", 0, "k1").await),
        code(ash.resolve_stop_lrp_instance(&stop).await),
        code(ash.allocate_ports("birch", "default", "a", "a", 1, false).await),
        code(ash.set_ports_used("birch", "default", "a", "a", &[10_500]).await),
        code(ash.release_ports("birch", "default", "a", "a").await),
        code(ash.update_game_server("eu", "idle", &ServerUpdate::new().label("a", "b")).await),
        code(ash.update_game_server("eu", "homeless", &ServerUpdate::new().label("a", "b")).await),
        code(ash.report_workload("eu", "idle", &phase(WorkloadPhase::Failed).cell_id("ash")).await),
        code(ash.report_workload("eu", "homeless", &phase(WorkloadPhase::Running).cell_id("birch")).await),
        code(ash.ping_game_server("eu", "idle", None).await),
        code(ash.reserve_game_server("eu", "idle", Duration::ZERO).await),
        code(ash.unreserve_game_server("eu", "idle").await),
        code(ash.release_server("eu", "taken", "m1").await),
        code(ash.allocate_server(&naming("idle")).await),
        code(ash.allocate_server(&naming("idle").request_key("m1")).await),
        code(ash.allocate_server(&AllocationRequest::new("eu")).await),
        code(ash.desire_lrp(&lobby(3)).await),
        code(ash.put_game_server(&server("new", spec("ash"))).await),
    ];
    assert_eq!(codes, [ErrorCode::Forbidden; 25]);
    // Under its own name it neither passes for the holder nor takes a claim over.
    assert_eq!(code(ash.crash_actual_lrp(&holder(0, "k1@ash"), "").await), ErrorCode::Refused);
    assert_eq!(code(ash.report_actual_lrp_as_running(&holder(1, "k3@ash"), &address()).await), ErrorCode::Refused);
    assert_eq!(admin.status().await.unwrap().revision, before);

    ash.report_workload("eu", "homeless", &phase(WorkloadPhase::Running).cell_id("ash")).await.unwrap();
    // A copy that nobody wants may be reported, but leaves nothing for a scheduler.
    ash.report_actual_lrp_as_running(&holder(9, "k9@ash"), &address()).await.unwrap();
    assert_eq!(ash.crash_actual_lrp(&holder(9, "k9@ash"), "").await, Ok(None));
    birch.release_server("eu", "taken", "m1").await.unwrap();
    birch.remove_actual_lrp_for_index("lobby", 0, "k1").await.unwrap();
    birch.resolve_stop_lrp_instance(&stop).await.unwrap();
}

#[tokio::test]
async fn curl_gets_a_refusal_over_http2_while_it_is_still_sending() {
    let secured = Secured::start(true, TOKENS).await;
    let body = secured.authority.write("body", "x".repeat(500_000));
    for _ in 0..5 {
        let mut curl = tokio::process::Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "--cacert", text(&secured.authority.ca_file), "-T", text(&body)]);
        let output = curl.arg(format!("{}/v1/desired-lrps/web", secured.daemon.url)).output().await.unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("401"), "{output:?}");
    }
}

#[tokio::test]
async fn keys_are_exchanged_on_the_cheap_curve_unless_a_client_lacks_it() {
    let secured = Secured::start(true, TOKENS).await;
    let address = secured.daemon.url.trim_start_matches("https://");
    for version in ["-tls1_2", "-tls1_3"] {
        for (offered, chosen) in [("P-384:X25519:P-256", "X25519"), ("P-384:P-256", "secp384r1")] {
            let mut openssl = tokio::process::Command::new("openssl");
            openssl
                .args(["s_client", "-connect", address, version, "-groups", offered])
                .stdin(std::process::Stdio::null());
            let said = String::from_utf8(openssl.output().await.unwrap().stdout).unwrap();
            assert!(said.lines().any(|line| line.contains("Temp Key") && line.contains(chosen)), "{said}");
        }
    }
}

#[tokio::test]
async fn a_hang_up_replaces_tokens_and_the_certificate_and_a_bad_file_changes_nothing() {
    let secured = Secured::start(true, TOKENS).await;
    let [admin, reader] = ["admin", "read"].map(|role| secured.client(role));
    let (mut kept, mut cut) =
        (admin.watch(WatchOptions::new()).await.unwrap(), reader.watch(WatchOptions::new()).await.unwrap());

    secured.authority.write("tokens", "for-swapped admin");
    secured.reload("kept the tokens from before").await;
    reader.status().await.unwrap();

    secured.authority.write("tokens", "admin for-admin\nread for-newcomer");
    secured.reload("reloaded the tokens").await;
    assert_eq!(code(next_item(&mut cut).await.unwrap()), ErrorCode::Unauthenticated);
    assert_eq!(code(reader.status().await), ErrorCode::Unauthenticated);
    secured.client("newcomer").status().await.unwrap();

    let successor = Authority::new();
    let (cert, key) = successor.issue("127.0.0.1");
    secured.authority.write("127.0.0.1.pem", std::fs::read(cert).unwrap());
    secured.reload("is not the key of the first certificate").await;
    secured.client("admin").status().await.unwrap();
    secured.authority.write("127.0.0.1.key", std::fs::read(key).unwrap());
    secured.reload("reloaded the certificate").await;
    assert_eq!(code(secured.client("admin").status().await), ErrorCode::Unavailable);
    admin.clone().ca_file(&successor.ca_file).unwrap().desire_lrp(&lobby(0)).await.unwrap();
    assert_eq!(next_item(&mut kept).await.unwrap().unwrap().kind(), EventKind::DesiredCreated);

    let log = secured.log();
    assert!(log.contains("role=\"admin\"") && !log.contains("for-"), "{log}");
}

#[tokio::test]
async fn an_export_ends_with_its_token() {
    let secured = Secured::start(true, TOKENS).await;
    for number in 0..4 {
        let large = DesiredLrp::new(format!("large-{number}"), "linux").action(json!({"text": "x".repeat(70_000)}));
        secured.client("admin").desire_lrp(&large).await.unwrap();
    }
    let mut sender = secured.http2().await;
    let mut export = async || {
        let request = hyper::Request::get(format!("{}/v1/export", secured.daemon.url));
        let request = request.header("authorization", "Bearer for-admin").body(String::new()).unwrap();
        sender.send_request(request).await.unwrap().into_body()
    };
    assert!(export().await.collect().await.unwrap().to_bytes().len() > 4 * 70_000);

    let unread = export().await;
    secured.authority.write("tokens", "admin for-successor");
    secured.reload("reloaded the tokens").await;
    assert!(unread.collect().await.is_err());
}

#[tokio::test]
async fn beyond_loopback_it_wants_tls_and_tokens_or_to_be_told_otherwise() {
    let (authority, folder) = (Authority::new(), TempDir::new().unwrap());
    let ((cert, key), tokens, data) =
        (authority.issue("127.0.0.1"), authority.write("tokens", TOKENS), folder.path().join("data"));
    let (tls, tokens) = (["--tls-cert", text(&cert), "--tls-key", text(&key)], ["--token-file", text(&tokens)]);
    let serve = || trimtab(&["serve", "--listen", "0.0.0.0:0", "--data-dir", text(&data), "--log-level", "error"]);

    run(&mut serve(), "")
        .await
        .fails(2, "beyond loopback, so give --tls-cert, --tls-key and --token-file, or else --insecure");
    run(serve().args(tls), "").await.fails(2, "so give --token-file,");
    run(serve().args(tokens), "").await.fails(2, "so give --tls-cert and --tls-key,");
    assert!(!data.exists());
    for (flags, scheme) in [(&tls[..], "https://0.0.0.0"), (&["--insecure"], "http://0.0.0.0")] {
        let mut daemon = Daemon::spawn(serve().args(tokens).args(flags)).await;
        assert!(daemon.url.starts_with(scheme) && daemon.end("TERM").await.success());
    }
}
