//! What a store and a client share of exports and imports.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::BoxStream;
use trimtab_schemas::backup::ImportStep;

use crate::{Backup, Error, ErrorCode, Result, Stream, StreamExt};

/// The bytes of a backup, in pieces. It is whole only if the stream ends with no error.
///
/// ```
/// # use trimtab::*;
/// # #[tokio::main]
/// # async fn main() -> Result<()> {
/// # let (old, new) = (Store::builder().open_in_memory().await?, Store::builder().open_in_memory().await?);
/// # old.lrps().desire_lrp(&DesiredLrp::new("web", "linux").action(json!({}))).await?;
/// let (mut export, mut file) = (old.export().await?, Vec::new());
/// while let Some(piece) = export.next().await {
///     file.extend(piece?);
/// }
/// new.import(&Backup::read(&file[..])?, |imported| println!("{imported} records are in")).await?;
/// assert_eq!(new.lrps().get_desired_lrp("web").await?, old.lrps().get_desired_lrp("web").await?);
/// # Ok(()) }
/// ```
#[must_use]
pub struct Export(pub(crate) BoxStream<'static, Result<Vec<u8>>>);

impl Stream for Export {
    type Item = Result<Vec<u8>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export").finish_non_exhaustive()
    }
}

/// `take` takes a step, and says how many records are in.
pub(crate) async fn import<F: Future<Output = Result<u64>>>(
    backup: &Backup,
    mut progress: impl FnMut(u64),
    take: impl Fn(ImportStep) -> F,
) -> Result<()> {
    let mut imported = take(backup.step(None)?).await?;
    progress(imported);
    while imported < backup.records() {
        let reached = async { take(backup.step(Some(imported))?).await }
            .await
            .map_err(|error| error.with_unknown_outcome(true))?;
        if reached <= imported {
            let error = Error::new(ErrorCode::Conflict, "the store has lost records that this import wrote");
            return Err(error.with_unknown_outcome(true));
        }
        imported = reached;
        progress(imported);
    }
    Ok(())
}
