//! Exports and imports.

use async_stream::try_stream;
use http_body_util::BodyExt;
use hyper::Method;
use trimtab_schemas::backup::{ImportProgress, Reader};

use super::Client;
use super::connections::explain;
use super::transport::Repeat::Harmless;
use super::transport::Request;
use crate::{Backup, Error, Export, Result};

impl Client {
    /// Backs up every record, as of one revision, and checks the backup as it arrives.
    pub async fn export(&self) -> Result<Export> {
        let (mut body, timeout) =
            (self.transport.open(&Request::get(&["export"])).await?.1.into_body(), self.transport.timeout);
        let broke_off = |cause: &str| Error::unavailable(format!("the export broke off: {cause}"));
        Ok(Export(Box::pin(try_stream! {
            let mut reader = Reader::default();
            let silent = |_| broke_off(&format!("nothing came for {timeout:?}"));
            while let Some(frame) = tokio::time::timeout(timeout, body.frame()).await.map_err(silent)? {
                let piece = frame.map_err(|error| broke_off(&explain(&error)))?.into_data().unwrap_or_default();
                reader.feed(&piece, drop).map_err(|error| broke_off(error.detail()))?;
                yield piece.into();
            }
            reader.finish().map_err(|error| broke_off(error.detail()))?;
        })))
    }

    /// Restores a backup into an empty store, as [`Store::import`](crate::Store::import) does.
    pub async fn import(&self, backup: &Backup, progress: impl FnMut(u64)) -> Result<()> {
        crate::backup::import(backup, progress, |step| async move {
            let request = Request::new(Harmless, Method::POST, &["import"]).json(&step);
            Ok(self.call::<ImportProgress>(request).await?.imported)
        })
        .await
    }
}
