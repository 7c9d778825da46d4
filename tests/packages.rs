//! The tarball, and the files that deploy it.

use std::path::Path;

use tempfile::TempDir;
use tokio::process::Command;

use crate::support::daemon::{Daemon, run, text, trimtab};
use crate::support::etcd::Cluster;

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
