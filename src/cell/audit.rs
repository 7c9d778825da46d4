//! Checks now and then that the store lists as running exactly what the cell is looking after.
//!
//! Events keep the two in step, so this finds only what a fault has let slip, such as a stream that has stuck.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::Cell;
use crate::{Census, Connection};

/// Long enough for an event that is on its way to arrive.
const SECOND_LOOK: Duration = Duration::from_secs(2);

/// Asks the seats what runs. They do not answer while they do not know.
pub(super) type Question = oneshot::Sender<Census>;

/// The census, if the store has denied it. A daemon that is away, or too old to be asked, denies nothing.
async fn denied(cell: &Cell, seats: &mpsc::Sender<Question>) -> Option<Census> {
    let (question, answer) = oneshot::channel();
    seats.send(question).await.ok()?;
    let census = answer.await.ok()?;
    (!cell.call(cell.client.confirm_cell(cell.id(), &census)).await.ok()?).then_some(census)
}

/// Ends when the store has denied one census twice. A census that has moved in between only shows work going on.
pub(super) async fn until_in_doubt(cell: &Cell, seats: mpsc::Sender<Question>) {
    loop {
        sleep(2 * cell.ttl()).await;
        let Some(first) = denied(cell, &seats).await else { continue };
        sleep(SECOND_LOOK).await;
        if denied(cell, &seats).await == Some(first) {
            return;
        }
    }
}
