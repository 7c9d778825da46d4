//! Routes with `tls` on a real Traefik, whose entry points have TLS settings of their own or none.

use tempfile::TempDir;
use tokio::process::Command;

use crate::support::cell::Platform;
use crate::support::daemon::{run, text};
use crate::support::etcd::process::free_port;
use crate::support::routers::Traefik;
use crate::support::{eventually, until};

/// The status, and where it redirects to.
async fn ask(scheme: &str, host: &str, port: u16, flags: &[&str]) -> String {
    let mut curl = Command::new("curl");
    curl.args(["-sk", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code} %{redirect_url}"]).args(flags);
    curl.arg("--resolve")
        .args([format!("{host}.example:{port}:127.0.0.1"), format!("{scheme}://{host}.example:{port}/?a=b")]);
    run(curl.stdout(std::process::Stdio::piped()), "").await.out.trim().to_owned()
}

#[tokio::test]
#[ignore = "needs Traefik: make test-all"]
async fn an_edge_route_keeps_its_entry_points_tls_settings_and_heeds_its_policy() {
    let (platform, folder) = (Platform::start("", "").await, TempDir::new().unwrap());
    let route = |name: &str, policy: &str| {
        let tls = format!("{{termination: Edge, insecureEdgeTerminationPolicy: {policy}}}");
        format!("\n---\n{{kind: Route, name: {name}, host: {name}.example, to: {{name: web}}, tls: {tls}}}")
    };
    let routes = [route("closed", "None"), route("open", "Allow"), route("sent", "Redirect")].concat();
    platform
        .daemon
        .cli_with("apply --strict -f -", &(include_str!("../../examples/web.yaml").to_owned() + &routes))
        .await
        .ok();
    platform.running("web", 3).await;

    let (folder, [plain, strict, bare, nowhere]) = (text(folder.path()), [(); 4].map(|()| free_port()));
    std::fs::write(format!("{folder}/tls.yaml"), "tls: {options: {modern: {minVersion: VersionTLS13}}}").unwrap();
    let flags = format!(
        "--entrypoints.plain.address=127.0.0.1:{plain} --entrypoints.bare.address=127.0.0.1:{bare}
         --entrypoints.strict.address=127.0.0.1:{strict} --entrypoints.strict.http.tls.options=modern@file
         --entrypoints.strict.http.tls.certresolver=ours --providers.file.filename={folder}/tls.yaml
         --certificatesresolvers.ours.acme.caserver=https://127.0.0.1:{nowhere} --certificatesresolvers.ours.acme.tlschallenge=true
         --certificatesresolvers.ours.acme.storage={folder}/acme.json"
    );
    let traefik = Traefik::with_flags(&platform.daemon, &flags);
    let has_resolver = |router: &trimtab::Value| {
        router["tls"]["certResolver"] == "ours"
            && router["rule"].as_str().unwrap().starts_with(r#"Host("closed.example")"#)
    };
    let running = eventually("the resolver applies", async || {
        traefik
            .running()
            .await
            .filter(|all| all["routers"].as_object().is_some_and(|all| all.values().any(has_resolver)))
    });
    for (name, router) in running.await["routers"].as_object().unwrap() {
        assert_eq!(router["status"], "enabled", "{name}: {router}");
    }
    until("it serves", async || ask("https", "closed", strict, &[]).await == "200").await;

    for (host, over_http) in [("closed", "404"), ("open", "200"), ("sent", "302 https://sent.example/?a=b")] {
        assert_eq!(ask("https", host, strict, &[]).await, "200", "{host}");
        assert_eq!(ask("https", host, strict, &["--tls-max", "1.2"]).await, "000", "{host}");
        assert_eq!(ask("https", host, bare, &["--tls-max", "1.2"]).await, "200", "{host}");
        assert_eq!(ask("http", host, plain, &[]).await, over_http);
        assert_eq!(ask("http", host, plain, &["-H", "X-Forwarded-Proto: https"]).await, over_http);
    }
}
