//! Reads every record at one revision.

use async_stream::try_stream;
use futures_util::Stream;
use trimtab_engine::{known_key, load};
use trimtab_schemas::Result;
use trimtab_schemas::backup::{Writer, is_backed_up};

use crate::Families;

const PIECE_BYTES: usize = 64 * 1024;

impl Families {
    /// The bytes of a backup, in pieces.
    pub async fn export(&self) -> Result<impl Stream<Item = Result<Vec<u8>>> + Send + use<>> {
        let (revision, core) = (self.core.revision().await?, self.core.clone());
        let mut writer = Writer::new(revision, self.core.settings.clock.now());
        Ok(try_stream! {
            let mut next = Some(load::first_page(b"", Some(revision)));
            while let Some(range) = next {
                let (backend, timeout) = (core.backend.clone(), core.settings.timing.call_timeout);
                let page = core.on_store_thread(async move { Ok(load::fetch(&*backend, range, timeout).await?) }).await?;
                next = load::after(&page, b"");
                let mut bytes = 0;
                for (key, value) in page.items {
                    known_key(&key).filter(is_backed_up).inspect(|key| writer.add(key, &value.bytes));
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
