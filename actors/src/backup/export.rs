//! Reads every record at one revision.

use std::collections::HashSet;

use async_stream::try_stream;
use futures_util::Stream;
use trimtab_engine::{known_key, load};
use trimtab_schemas::backup::{Writer, is_backed_up};
use trimtab_schemas::stored::{Id, Key, Stored, decode};
use trimtab_schemas::{DesiredLrp, Result};

use crate::Families;

const PIECE_BYTES: usize = 64 * 1024;

/// Picks a backup's keys. They must come in order, which puts every process before any end.
#[derive(Default)]
struct Selection {
    run_once: HashSet<Id>,
}

impl Selection {
    /// Ends are only history, except that they keep a server that runs once from running again.
    fn takes(&mut self, key: &Key, bytes: &[u8]) -> bool {
        match key {
            Key::End(guid, ..) => return self.run_once.contains(guid),
            Key::Desired(guid)
                if DesiredLrp::from_record(&decode(key, bytes).record).is_some_and(|it| it.runs_once()) =>
            {
                self.run_once.insert(guid.clone());
            }
            _ => {}
        }
        is_backed_up(key)
    }
}

impl Families {
    /// The bytes of a backup, in pieces.
    pub async fn export(&self) -> Result<impl Stream<Item = Result<Vec<u8>>> + Send + use<>> {
        let (revision, core) = (self.core.revision().await?, self.core.clone());
        let mut writer = Writer::new(revision, self.core.settings.clock.now());
        let mut selection = Selection::default();
        Ok(try_stream! {
            let mut next = Some(load::first_page(b"", Some(revision)));
            while let Some(range) = next {
                let (backend, timeout) = (core.backend.clone(), core.settings.timing.call_timeout);
                let page = core.on_store_thread(async move { Ok(load::fetch(&*backend, range, timeout).await?) }).await?;
                next = load::after(&page, b"");
                let mut bytes = 0;
                for (key, value) in page.items {
                    let taken = known_key(&key).filter(|key| selection.takes(key, &value.bytes));
                    taken.inspect(|key| writer.add(key, &value.bytes));
                    bytes += value.bytes.len();
                    if bytes >= PIECE_BYTES {
                        bytes = 0;
                        yield writer.take();
                        tokio::task::coop::consume_budget().await;
                    }
                }
            }
            yield writer.finish();
        })
    }
}
