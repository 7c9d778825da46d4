//! The records that both servers store, and the callers who rewrite them.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;

use super::api::{Api, text_after};
use crate::Result;
use crate::load::{Caller, for_each};

const STAMP: &str = "stamp-";
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Text that differs at each write, and tells a watcher when that was due.
pub fn stamp(at: Instant) -> String {
    format!("{STAMP}{}", at.saturating_duration_since(*START).as_nanos())
}

/// The time since the last stamp in a line, if it has one.
pub fn age(line: &[u8]) -> Option<Duration> {
    Some(START.elapsed().saturating_sub(Duration::from_nanos(text_after(line, STAMP)?.parse().ok()?)))
}

/// A desired LRP with no instances, so that a write is one key on either side.
pub fn process(group: &str, stamp: &str) -> String {
    let action = r#"{"run":{"path":"/srv/app/bin/server","args":["--port","8080"],"dir":"/srv/app"}}"#;
    format!(
        r#"{{"domain":"{group}","stack":"linux","instances":0,"memory_mb":128,"actions":[{action}],"annotation":"{stamp:x>100}"}}"#
    )
}

/// Takes the record that was written longest ago, and replaces that very version. Clones share the records.
#[derive(Clone)]
pub struct Updater {
    api: Arc<Api>,
    group: &'static str,
    fields: Arc<dyn Fn(&str) -> String + Send + Sync>,
    versions: Arc<Mutex<VecDeque<(usize, String)>>>,
}

impl Updater {
    /// Creates `count` records. `fields` makes one from a stamp.
    pub async fn new(
        api: &Arc<Api>,
        group: &'static str,
        count: usize,
        fields: impl Fn(&str) -> String + Send + Sync + 'static,
    ) -> Result<Self> {
        let first = fields(&stamp(Instant::now()));
        let versions = for_each(0..count, async |name| Ok((name, api.put(group, name, &first, None).await?))).await?;
        Ok(Self { api: api.clone(), group, fields: Arc::new(fields), versions: Arc::new(Mutex::new(versions.into())) })
    }

    pub async fn update(&self, due: Instant) -> Result<()> {
        let (name, version) = self.versions.lock().await.pop_front().ok_or("every record is being written")?;
        let version = self.api.put(self.group, name, &(self.fields)(&stamp(due)), Some(&version)).await?;
        self.versions.lock().await.push_back((name, version));
        Ok(())
    }
}

impl Caller for Updater {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.update(Instant::now()))
    }
}
