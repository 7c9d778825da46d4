//! Keeps the addresses of a process's running instances, as a load balancer would.
//!
//! `cargo run --example subscriber -- http://127.0.0.1:7460 web`

use std::collections::HashMap;

use trimtab::{ActualLrp, Change, Client, Epoch, StreamExt, WatchOptions};

fn endpoint(lrp: &ActualLrp) -> Option<String> {
    let port = lrp.ports.first()?.host_port.filter(|_| !lrp.stopping)?;
    Some(format!("{}:{port}", lrp.host.as_ref()?))
}

/// Calls `show` with the addresses, and again whenever they change.
pub async fn follow(client: &Client, process: &str, mut show: impl FnMut(&[String])) -> trimtab::Result<()> {
    let mut events = client.watch(WatchOptions::new().snapshot(true).process_guid(process)).await?;
    let (mut copies, mut is_whole, mut shown): (HashMap<Epoch, Option<String>>, _, _) = (HashMap::new(), false, None);
    while let Some(event) = events.next().await {
        match &event?.change {
            Change::Reset { .. } => (copies, is_whole) = (HashMap::new(), false),
            Change::Synced { .. } => is_whole = true,
            Change::ActualCreated { after, .. } | Change::ActualChanged { after, .. } => {
                drop(copies.insert(after.tag.epoch, endpoint(after)))
            }
            Change::ActualRemoved { before, .. } => drop(copies.remove(&before.tag.epoch)),
            _ => {}
        }
        let mut addresses: Vec<String> = copies.values().flatten().cloned().collect();
        addresses.sort();
        if is_whole && shown.as_ref() != Some(&addresses) {
            show(shown.insert(addresses));
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> trimtab::Result<()> {
    let argument = |position: usize, default: &str| std::env::args().nth(position).unwrap_or(default.to_owned());
    let client = Client::new([argument(1, "http://127.0.0.1:7460")])?;
    follow(&client, &argument(2, "web"), |addresses| println!("{addresses:?}")).await
}
