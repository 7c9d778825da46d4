//! Finds the shims that an earlier agent with this cell's id left on this machine, when it had another folder.

use std::collections::HashSet;
use std::io;

use futures_util::{StreamExt, stream};

use super::launch::Launch;
use super::link::Link;
use super::machine::{despite_shortages, is_shortage};
use super::mark::{Mark, Names, Tag};
use super::timer::awake_for;
use super::{CALLS_MAX, Cell, FAREWELL_TIMEOUT};

/// None if the shim has gone, is frozen or is another user's.
async fn ask(cell: &Cell, shim: Mark) -> io::Result<Option<Launch>> {
    let greeting = async { Link::connect(shim, cell.folder.owner).await?.receive().await };
    tokio::select! {
        biased;
        launch = greeting => launch.map(Some).or_else(|error| if is_shortage(&error) { Err(error) } else { Ok(None) }),
        () = awake_for(FAREWELL_TIMEOUT) => Ok(None),
    }
}

/// Their launches, except those of the `known` instances. Some may belong to another store's cell of the same id.
pub(super) async fn find(cell: &Cell, known: HashSet<Tag>) -> Vec<Launch> {
    let Names { agents, shims } = despite_shortages(|| async { Names::read() }, drop).await.unwrap_or_default();
    let orphans = shims.into_iter().filter(|shim| !agents.contains(&shim.cell) && !known.contains(&shim.instance));
    let answers = stream::iter(orphans).map(|shim| despite_shortages(move || ask(cell, shim), drop));
    let answers: Vec<_> = answers.buffer_unordered(CALLS_MAX).collect().await;
    answers.into_iter().flatten().flatten().filter(|launch| launch.instance.cell_id == cell.id()).collect()
}
