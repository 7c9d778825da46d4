//! The tarball, the files that deploy it, and the manual's trial with TLS.

use std::path::Path;

use tempfile::TempDir;
use tokio::process::Command;

use crate::support::cell::fresh_host;
use crate::support::daemon::{Daemon, run, text, trimtab};
use crate::support::etcd::Cluster;
use crate::support::etcd::process::{BINARY, fetched, free_port};

async fn shell(script: &str, arguments: &[&str]) -> String {
    run(Command::new("sh").args(["-ec", script, "sh"]).args(arguments).stdout(std::process::Stdio::piped()), "")
        .await
        .ok()
}

#[tokio::test]
async fn the_tarball_runs_processes_outside_the_checkout() {
    let folder = TempDir::new().unwrap();
    let script =
        r#"tar -xzf "$(scripts/dist "$1" "$2/dist")" -C "$2" --strip-components 1; scripts/main-job "$2/bin/trimtab""#;
    let said = shell(script, &[env!("CARGO_BIN_EXE_trimtab"), text(folder.path())]).await;
    assert!(said.contains("checked "), "{said}");
    for (file, has) in [
        ("lib/systemd/system/trimtab.service", "ExecStart=/usr/local/bin/trimtab serve"),
        ("lib/systemd/system/trimtab-cell.service", "KillMode=process"),
        ("share/bash-completion/completions/trimtab", "--etcd-ca-file"),
        ("share/zsh/site-functions/_trimtab", "#compdef trimtab"),
        ("share/fish/vendor_completions.d/trimtab.fish", "complete -c trimtab"),
        ("share/doc/trimtab/docs/operations.md", "# Operations"),
    ] {
        assert!(std::fs::read_to_string(folder.path().join(file)).unwrap().contains(has), "{file}");
    }
}

#[tokio::test]
async fn every_variable_that_a_deployment_sets_is_read() {
    for (command, files) in [
        ("serve", ["Dockerfile", "compose.yaml", "deploy/trimtab.env"].as_slice()),
        ("cell", &["deploy/cell.env", "deploy/trimtab-cell.service"]),
    ] {
        let help = run(&mut trimtab(&[command, "--help"]), "").await.ok();
        let all = String::from_iter(files.iter().map(|file| std::fs::read_to_string(file).unwrap()));
        let words =
            |text: &str| Vec::from_iter(text.split(|c: char| !c.is_ascii_uppercase() && c != '_').map(str::to_owned));
        let (known, mut set) = (words(&help), words(&all));
        set.retain(|word| word.starts_with("TRIMTAB_"));
        assert!(set.len() > 4 && set.iter().all(|name| known.contains(name)), "{set:?}");
    }
}

#[tokio::test]
async fn the_trial_secrets_serve_etcd_the_daemon_and_its_client() {
    let folder = TempDir::new().unwrap();
    let secrets = folder.path().join("it's ours");
    shell(r#"scripts/make-secrets "$1" etcd-1 10.0.0.1"#, &[text(&secrets)]).await;
    let [ca, cert, key, tokens] = ["ca.pem", "cert.pem", "key.pem", "tokens"].map(|name| secrets.join(name));
    let flag = |name: &str, path: &Path| format!("--{name}={}", path.display());
    let of_etcd = [flag("cert-file", &cert), flag("key-file", &key), flag("trusted-ca-file", &ca)];
    let cluster = Cluster::start(1, "https", &of_etcd.each_ref().map(String::as_str), &[&ca, &cert, &key]);

    let files = [
        ("tls-cert", &cert),
        ("tls-key", &key),
        ("token-file", &tokens),
        ("etcd-ca-file", &ca),
        ("etcd-cert", &cert),
        ("etcd-key", &key),
    ];
    let mut flags = Vec::from(files.map(|(name, path)| flag(name, path)));
    flags.push(format!("--etcd={}", cluster.urls[0]));
    let daemon = Daemon::start(&Vec::from_iter(flags.iter().map(String::as_str))).await;
    let arguments = [text(&secrets), env!("CARGO_BIN_EXE_trimtab"), &daemon.url];
    assert!(shell(r#". "$1/env"; "$2" status --server "$3""#, &arguments).await.contains(&cluster.urls[0]));
}

#[tokio::test]
async fn the_manual_reaches_processes_on_etcd_with_tls_though_etcd_is_slow_to_fetch() {
    let folder = TempDir::new().unwrap();
    let (daemon, etcd) = (format!("127.0.0.1:{}", free_port()), format!("127.0.0.1:{}", free_port()));
    let section = include_str!("../../docs/installing.md").split_once("## On etcd, with TLS").unwrap().1;
    let block = section.split_once("```sh").unwrap().1.split_once("```").unwrap().0;
    let block =
        block.replace("127.0.0.1:2379", &etcd).replace("--id ash", &format!("--id ash --host {}", fresh_host()));
    let secrets = include_str!("../../scripts/make-secrets").replace("127.0.0.1:7460", &daemon);
    // A checkout that is built, on ports of its own. The fetch outlasts a daemon's first attempt.
    let fetch = format!("#!/bin/sh\nsleep 7; echo '{}'", BINARY.display());
    let checkout = r#"cp -R examples "$1"; cd "$1"; mkdir -p scripts target/debug; ln -s "$2" target/debug/trimtab
        echo build: >Makefile; printf %s "$3" >scripts/make-secrets; printf %s "$4" >scripts/fetch-etcd; chmod +x scripts/*"#;
    shell(checkout, &[text(folder.path()), env!("CARGO_BIN_EXE_trimtab"), &secrets, &fetch]).await;

    let undo = "trap 'for job in $(jobs -p | tac); do kill $job && wait $job || true; done' EXIT";
    let mut trial = Command::new("timeout");
    trial.args(["55", "bash", "-ec", &format!("{undo}{block}")]).current_dir(folder.path());
    trial.env("TRIMTAB_LISTEN", &daemon).env("ETCD_LISTEN_PEER_URLS", format!("http://127.0.0.1:{}", free_port()));
    let said = run(trial.stdout(std::process::Stdio::piped()), "").await.ok();
    assert!(said.contains(&format!("https://{etcd}")) && said.contains("web is running"), "{said}");
}

#[tokio::test]
#[ignore = "needs Python 3.13: make test-all"]
async fn a_strict_client_accepts_the_trial_secrets() {
    let folder = TempDir::new().unwrap();
    let secrets = text(folder.path()).to_owned() + "/secrets";
    shell(r#"scripts/make-secrets "$1""#, &[&secrets]).await;
    let [cert, key] = ["cert", "key"].map(|name| format!("--tls-{name}={secrets}/{name}.pem"));
    let daemon = Daemon::start(&["--data-dir", text(folder.path()), &cert, &key]).await;
    let program = "import ssl, sys, urllib.request as web
context = ssl.create_default_context(cafile=sys.argv[1])
assert context.verify_flags & ssl.VERIFY_X509_STRICT
print(web.build_opener(web.ProxyHandler({}), web.HTTPSHandler(context=context)).open(sys.argv[2]).status)";
    let (python, url) = (fetched("scripts/fetch-python"), format!("{}/healthz", daemon.url));
    assert_eq!(shell(r#""$1" -c "$2" "$3/ca.pem" "$4""#, &[text(&python), program, &secrets, &url]).await, "200\n");
}

#[tokio::test]
async fn a_certificate_of_version_1_is_refused_in_plain_words() {
    let folder = TempDir::new().unwrap();
    // OpenSSL makes version 1 unless it has an extension to add, or is 3.2 or later, where that takes a flag.
    let issue = r#"cd "$1"; openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=old -keyout old.pem -out csr
        openssl req -x509v1 -in csr -key old.pem -config /dev/null -out cert || openssl x509 -req -in csr -signkey old.pem -out cert
        cat cert >>old.pem"#;
    shell(issue, &[text(folder.path())]).await;
    let old = folder.path().join("old.pem");
    let flags = [
        "serve",
        "--listen=127.0.0.1:0",
        "--etcd=https://127.0.0.1:1",
        "--etcd-cert",
        text(&old),
        "--etcd-key",
        text(&old),
    ];
    run(&mut trimtab(&flags), "").await.fails(2, "etcd-cert: is of X.509 version 1, and only version 3 is supported");
    let etcd = trimtab::Etcd::new(["https://127.0.0.1:1"]).client_certificate(&old, &old);
    let refusal = trimtab::Store::builder().open_etcd(etcd).await.unwrap_err();
    assert!(refusal.detail().contains("the client certificate is of X.509 version 1"), "{refusal}");
}

/// etcd 3.7 has removed every experimental flag.
#[tokio::test]
async fn compose_gives_etcd_only_its_stable_flags() {
    let help = shell(r#""$1" --help 2>&1"#, &[text(&BINARY)]).await;
    let names = include_str!("../../compose.yaml")
        .lines()
        .filter_map(|line| line.trim().strip_prefix("ETCD_")?.split(':').next());
    let flags = Vec::from_iter(names.map(|name| format!("--{} ", name.to_lowercase().replace('_', "-"))));
    assert!(
        flags.len() > 10 && flags.iter().all(|flag| help.contains(flag) && !flag.contains("experimental")),
        "{flags:?}"
    );
}
