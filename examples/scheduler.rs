//! A scheduler of your own: it deals instances round the cells by index, and moves on if one has no room.
//!
//! Start the daemon with `--no-placement`, then `cargo run --example scheduler -- http://127.0.0.1:7460`.

use std::time::Duration;

use trimtab::{ActualLrp, ActualState, Client, EventKind, Instance, Query, StreamExt, WatchOptions};

async fn place(client: &Client, lrp: &ActualLrp) -> trimtab::Result<()> {
    let cells = client.list_cells(&Query::all()).await?.items;
    let mut why = "no cell has registered".to_owned();
    for cell in cells.iter().cycle().skip(lrp.index as usize).take(cells.len()) {
        // A record's tag is never used twice, which makes it a good name for an attempt.
        let instance = Instance::new(&lrp.process_guid, lrp.index, lrp.tag.to_string(), &cell.registration.cell_id);
        // The store checks the cell's room, and takes its ports, in the write that claims the index.
        match client.place_actual_lrp(&instance).await {
            Ok(_) => return Ok(()),
            Err(error) => why = error.to_string(),
        }
    }
    client.fail_placement(&lrp.process_guid, lrp.index, &why).await.map(drop)
}

/// Looks for work after each event that may have made some, and every second.
pub async fn schedule(client: &Client) -> trimtab::Result<()> {
    let mut events =
        client.watch(WatchOptions::new().kinds([EventKind::ActualCreated, EventKind::ActualCrashed])).await?;
    loop {
        for lrp in client.get_all_actual_lrps(&Query::all().state(ActualState::Unclaimed)).await?.items {
            if let Err(error) = place(client, &lrp).await {
                eprintln!("{}/{}: {error}", lrp.process_guid, lrp.index);
            }
        }
        tokio::time::timeout(Duration::from_secs(1), events.next()).await.ok().flatten().transpose()?;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> trimtab::Result<()> {
    schedule(&Client::new([std::env::args().nth(1).unwrap_or("http://127.0.0.1:7460".to_owned())])?).await
}
