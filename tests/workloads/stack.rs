//! The example stack on two cells, with a real engine, a real registry and a real router.

use std::time::Duration;

use trimtab::{Query, TaskState};

use super::WITH_KEY;
use crate::support::cell::Platform;
use crate::support::docker::Registry;
use crate::support::routers::Traefik;
use crate::support::{eventually, until};

const REQUESTS_MAX: usize = 20_000;

async fn orders(platform: &Platform) -> u64 {
    let flags = "--rm -e DATABASE=$(service:db) -e PASSWORD=$(secret:db/password)";
    let answer =
        platform.run_script(flags, "python3 examples/database.py ask 'select count(*) from orders'").await.ok();
    answer.trim().trim_matches(['[', ']']).parse().unwrap()
}

#[tokio::test]
#[ignore = "needs Docker and Traefik: make test-all"]
async fn the_example_stack_runs_and_an_update_of_its_image_fails_no_request() {
    let registry = Registry::start(false);
    let images = ["busybox:1.36", "busybox:1.37"].map(|name| registry.publish(name));
    let platform = Platform::start(&format!("{} --retire-delay 2s", *WITH_KEY), "").await;
    let (daemon, traefik) = (&platform.daemon, Traefik::following(&platform.daemon));
    let example = include_str!("../../examples/stack.yaml");

    daemon.cli_with("secret set db password", "correct horse\n").await.ok();
    let first = example.replace("busybox:1.36", &images[0]);
    daemon.cli_with("apply --strict -f -", &first).await.ok();
    for name in ["migrate", "db", "worker", "web"] {
        daemon.cli(&format!("wait {name}")).await.ok();
    }
    assert!(daemon.cli("logs web").await.ok().contains(&format!("[trimtab] pulling {}", images[0])));
    assert_eq!(daemon.client.get_task("nightly").await.unwrap().attempts, []);
    let db = platform.running("db", 1).await.remove(0);
    let page = format!("The database is at {}:{}.", db.host.as_ref().unwrap(), db.ports[0].host_port.unwrap());
    for _ in 0..2 {
        until("both instances know the database", async || {
            traefik.is_up().await
                && [traefik.ask("GET web.localhost/", &[]).await, traefik.ask("GET web.localhost/", &[]).await]
                    == [&*page; 2]
        })
        .await;
    }
    let before =
        eventually("the worker has made orders", async || Some(orders(&platform).await).filter(|count| *count > 0))
            .await;

    let update = async {
        platform.apply(&example.replace("busybox:1.36", &images[1])).await;
        daemon.cli("wait web --for updated").await.ok();
    };
    let mut sent = 0;
    let load = async {
        for _ in 0..REQUESTS_MAX {
            assert_eq!(traefik.ask("GET web.localhost/", &[]).await, page, "request {sent}");
            sent += 1;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        () = update => {}
        () = load => panic!("the load ended before the update"),
    }
    println!("{sent} requests, and none failed");
    assert_eq!(registry.containers("{{.Image}}"), [&*images[1]; 2]);
    assert_eq!(
        daemon.client.get_task("migrate").await.unwrap().attempts.len(),
        1,
        "applying it again did not run it again"
    );

    // A new password reaches every user, and the database comes back with its data, at its address.
    daemon.cli_with("secret set db password", "battery staple\n").await.ok();
    for name in ["db", "worker"] {
        platform.running_as(name, 1, |record| record.version == Some(2)).await;
    }
    let again = platform.running("db", 1).await.remove(0);
    assert_eq!((&again.cell_id, &again.ports), (&db.cell_id, &db.ports));
    until("the worker goes on", async || orders(&platform).await > before + 2).await;

    platform.apply(&example.replace("busybox:1.36", &images[1]).replace("30 2 * * *", "* * * * * *")).await;
    let done = Query::all().state(TaskState::Succeeded);
    until("the nightly task has run", async || {
        daemon
            .client
            .list_tasks(&done)
            .await
            .unwrap()
            .items
            .iter()
            .any(|task| task.run_of.as_deref() == Some("nightly"))
    })
    .await;
    platform.until_shown("logs nightly", "[[").await;

    daemon.cli_with("delete -f -", &first).await.ok();
    daemon.cli("wait web --for gone").await.ok();
    assert_eq!(registry.containers("{{.Names}}"), [""; 0]);
    until("no task is left", async || daemon.client.list_tasks(&Query::all()).await.unwrap().items.is_empty()).await;
}
