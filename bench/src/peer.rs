//! The peer's side: etcd-client used directly, on opaque values that it never encodes or decodes.

use etcd_client::{Client, Compare, CompareOp, KvClient, Txn, TxnOp, WatchOptions, WatchStream};
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, StreamExt};

use crate::Result;
use crate::load::Caller;

const PREFIX: &str = "/peer/";
const WATCH_CONNECTIONS: usize = 10;

/// One key for each caller.
pub struct Peer {
    url: String,
    kv: KvClient,
    keys: Vec<String>,
    value: Vec<u8>,
}

impl Peer {
    pub async fn new(url: &str, callers: usize, value_bytes: usize) -> Result<Self> {
        let mut kv = Client::connect([url], None).await?.kv_client();
        let keys: Vec<String> =
            (0..callers).map(|caller| format!("{PREFIX}actual/process-{caller:04}/0000000000")).collect();
        let value = vec![b'x'; value_bytes];
        for key in &keys {
            kv.put(key.as_str(), value.clone(), None).await?;
        }
        Ok(Self { url: url.to_owned(), kv, keys, value })
    }

    pub async fn writers(&self) -> Result<Vec<Writer>> {
        let mut writers = Vec::new();
        for key in self.keys.iter().cloned() {
            let mut kv = self.kv.clone();
            let revision = kv.get(key.as_str(), None).await?.kvs().first().ok_or("a key is missing")?.mod_revision();
            writers.push(Writer { kv, key, value: self.value.clone(), revision });
        }
        Ok(writers)
    }

    pub fn readers(&self) -> Vec<Reader> {
        self.keys.iter().map(|key| Reader { kv: self.kv.clone(), key: key.clone() }).collect()
    }

    pub async fn subscribers(&self, count: usize) -> Result<Vec<BoxStream<'static, Result<usize>>>> {
        let mut subscribers = Vec::new();
        for _ in 0..WATCH_CONNECTIONS {
            let mut client = Client::connect([&self.url], None).await?;
            for _ in 0..count / WATCH_CONNECTIONS {
                let mut watch = client.watch(PREFIX, Some(WatchOptions::new().with_prefix())).await?;
                watch.message().await?.filter(|message| message.created()).ok_or("a watch was not created")?;
                subscribers.push(futures_util::stream::try_unfold((watch, client.clone()), next_events).boxed());
            }
        }
        Ok(subscribers)
    }
}

async fn next_events((mut watch, client): (WatchStream, Client)) -> Result<Option<(usize, (WatchStream, Client))>> {
    Ok(watch.message().await?.map(|message| (message.events().len(), (watch, client))))
}

/// One transaction for each write, guarded by the revision of the last.
pub struct Writer {
    pub kv: KvClient,
    key: String,
    value: Vec<u8>,
    pub revision: i64,
}

impl Writer {
    pub fn next_write(&self) -> (Compare, TxnOp) {
        let guard = Compare::mod_revision(self.key.as_str(), CompareOp::Equal, self.revision);
        (guard, TxnOp::put(self.key.as_str(), self.value.clone(), None))
    }
}

/// Gives the new revision.
pub async fn commit(kv: &mut KvClient, guards: Vec<Compare>, puts: Vec<TxnOp>) -> Result<i64> {
    let reply = kv.txn(Txn::new().when(guards).and_then(puts)).await?;
    Ok(reply.header().filter(|_| reply.succeeded()).ok_or("a guard failed")?.revision())
}

impl Caller for Writer {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let (guard, put) = self.next_write();
            self.revision = commit(&mut self.kv, vec![guard], vec![put]).await?;
            Ok(())
        })
    }
}

pub struct Reader {
    kv: KvClient,
    key: String,
}

impl Caller for Reader {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let found = self.kv.get(self.key.as_str(), None).await?.count();
            if found == 1 { Ok(()) } else { Err("a key is missing".into()) }
        })
    }
}
