//! The HTTP server and the cell as calls, on a local store.

use std::net::TcpListener;

use tempfile::TempDir;
use tokio::sync::oneshot;
use trimtab::cell::{self, Shims};
use trimtab::{CellRegistration, Client, ErrorCode, Store, server};

use super::task;
use crate::support::cell::{fresh_host, shell};
use crate::support::daemon::{run, text, trimtab};
use crate::support::{code, until};

#[tokio::test]
async fn a_program_on_a_local_store_has_the_command_line_the_page_and_a_cell() {
    let folder = TempDir::new().unwrap();
    let store = Store::builder().converge(true).place(true).open_local(folder.path().join("store")).await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, token) = (format!("http://{}", listener.local_addr().unwrap()), "0123456789abcdef0123456789abcdef");
    let options = server::Options::default().tokens(&format!("admin {token}")).unwrap();
    let serving = tokio::spawn(server::serve(store.clone(), listener, options));

    let (stop, stopped) = oneshot::channel();
    let (shims, cell_folder) = (Shims::binary(env!("CARGO_BIN_EXE_trimtab")).unwrap(), folder.path().join("cell"));
    let ash = CellRegistration::new("ash", "linux").host(fresh_host());
    let options = cell::Options::new(ash, &cell_folder, shims).stop_on_exit(true);
    let cli =
        async |line: &[&str]| run(trimtab(line).env("TRIMTAB_SERVER", &url).env("TRIMTAB_TOKEN", token), "").await;
    let work = async {
        let owner = store.api("default").create(&task("a", "fast")).await.unwrap();
        store.lrps().desire_lrp(&shell("web", 2, "echo hello; exec sleep 600").owned_by(&owner)).await.unwrap();
        cli(&["wait", "web"]).await.ok();
        let logs = async || cli(&["logs", "web", "--data-dir", text(&cell_folder)]).await.out;
        until("it has said hello", async || logs().await.matches("hello").count() == 2).await;
        assert_eq!(code(Client::new([&url]).unwrap().status().await), ErrorCode::Unauthenticated);
        let page = reqwest::Client::builder().no_proxy().build().unwrap().get(format!("{url}/ui")).send().await;
        assert!(page.unwrap().text().await.unwrap().contains("Trimtab"));

        cli(&["delete", "object", "task/a"]).await.ok();
        cli(&["wait", "web", "--for", "gone"]).await.ok();
        stop.send(()).unwrap();
    };
    tokio::join!(cell::run(&store, options, async { stopped.await.unwrap() }), work).0.unwrap();
    store.shutdown().await;
    serving.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_server_beyond_loopback_needs_tls_and_tokens() {
    let store = Store::builder().open_in_memory().await.unwrap();
    let refused = server::serve(store, TcpListener::bind("0.0.0.0:0").unwrap(), server::Options::default()).await;
    assert!(refused.unwrap_err().to_string().contains("beyond loopback"));
}
