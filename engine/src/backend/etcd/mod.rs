//! The etcd backend.

mod commit;
mod config;
mod errors;
mod members;
mod watch;

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use async_trait::async_trait;
pub use config::Etcd;
use etcd_client::proto::PbKeyValue;
use etcd_client::{GetOptions, ResponseHeader};
use members::Members;
use trimtab_schemas::check::Validate;

use super::{Backend, Batch, Committed, Description, Fault, Feed, Lease, LeaseId, Page, Range, Traits, Value};

/// A page of a large listing, or a compaction, takes far longer than a write.
const SLOW_CALL_FACTOR: u32 = 10;

/// A store's part of an etcd cluster.
pub struct EtcdBackend {
    members: Members,
    root: String,
    timeout: Duration,
    /// How many more batches go nested at once, because a race was lost lately.
    nested_for: AtomicU32,
}

impl EtcdBackend {
    /// Checks the settings. Nothing is contacted until the first call.
    pub fn new(config: Etcd) -> trimtab_schemas::Result<Self> {
        config.validate()?;
        let timeout = config.attempt_timeout.min(Duration::from_secs(3600));
        Ok(Self { root: config.root(), timeout, members: Members::new(config), nested_for: AtomicU32::new(0) })
    }

    fn full_key(&self, key: &[u8]) -> Vec<u8> {
        [self.root.as_bytes(), key].concat()
    }
}

#[async_trait]
impl Backend for EtcdBackend {
    fn traits(&self) -> Traits {
        Traits { exclusive: false, batch_ops_max: self.members.config.max_txn_ops, workers: 2 }
    }

    async fn ready(&self) -> Result<(), Fault> {
        self.members.current().await.map(drop)
    }

    async fn check(&self) -> Result<(), Fault> {
        watch::must_report_progress(self.members.current().await?, &self.root, self.timeout).await
    }

    async fn commit(&self, batch: &Batch) -> Result<Committed, Fault> {
        self.commit_batch(batch).await
    }

    async fn range(&self, range: Range) -> Result<Page, Fault> {
        let mut options = GetOptions::new().with_revision(range.revision.map_or(0, signed));
        let mut timeout = self.timeout;
        if !range.exact {
            // The root ends in '/', and '0' is the next byte.
            let end = format!("{}0", &self.root[..self.root.len() - 1]);
            options = options.with_range(end).with_limit(signed(range.limit as u64));
            timeout *= SLOW_CALL_FACTOR;
        }
        let member = self.members.current().await?;
        let reply = member.call(timeout, member.kv.clone().get(self.full_key(&range.start), Some(options))).await?;
        Ok(Page {
            revision: range.revision.unwrap_or(revision_of(reply.header())),
            more: reply.more(),
            items: reply.0.kvs.into_iter().map(|kv| split(kv, self.root.len())).collect(),
        })
    }

    async fn revision(&self) -> Result<u64, Fault> {
        self.members.current().await?.revision(&self.root, self.timeout).await
    }

    async fn watch(&self, after: u64, with_before: bool) -> Result<Feed, Fault> {
        let mut member = self.members.current().await?;
        if with_before {
            // A few unread streams would use up a shared connection's flow-control window, and stall every call on it.
            member = self.members.another_connection(&member).await?;
        }
        watch::open(member, &self.root, after, with_before, self.timeout).await
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease, Fault> {
        let seconds = signed(ttl.as_secs().saturating_add((ttl.subsec_nanos() > 0).into()));
        let member = self.members.current().await?;
        let reply = member.call(self.timeout, member.client.lease_client().grant(seconds, None)).await?;
        Ok(Lease { id: reply.id(), ttl: Duration::from_secs(reply.ttl().unsigned_abs()) })
    }

    async fn keep_alive(&self, lease: LeaseId) -> Result<(), Fault> {
        // Opening the stream sends one renewal and reads its reply, which is all that we want of it.
        let member = self.members.current().await?;
        member.call(self.timeout, member.client.lease_client().keep_alive(lease)).await.map(drop)
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Fault> {
        let member = self.members.current().await?;
        match member.call(self.timeout, member.client.lease_client().revoke(lease)).await {
            Ok(_) | Err(Fault::LeaseGone) => Ok(()),
            Err(fault) => Err(fault),
        }
    }

    async fn compact(&self, revision: u64) -> Result<(), Fault> {
        let member = self.members.current().await?;
        match member.call(self.timeout * SLOW_CALL_FACTOR, member.kv.clone().compact(signed(revision), None)).await {
            Ok(_) | Err(Fault::Compacted(_)) => Ok(()),
            Err(fault) => Err(fault),
        }
    }

    async fn describe(&self) -> Result<Description, Fault> {
        let member = self.members.current().await?;
        let place = format!("at {}, under {}", member.endpoint, self.root);
        match member.call(self.timeout, member.client.maintenance_client().status()).await {
            Ok(status) => {
                let alarms = status.errors().iter().map(|alarm| format!("etcd reports: {}", alarm.trim()));
                Ok(Description {
                    summary: format!("etcd {} {place}", status.version()),
                    database_bytes: Some(status.db_size().unsigned_abs()),
                    quota_bytes: match status.db_size_quota() {
                        ..=0 => Some(self.members.config.quota_bytes),
                        told => Some(told.unsigned_abs()),
                    },
                    warnings: alarms.chain(members::advice(status.version())).collect(),
                })
            }
            Err(Fault::Rejected(_)) => Ok(Description {
                summary: format!("etcd {place}"),
                database_bytes: None,
                quota_bytes: None,
                warnings: vec!["this etcd user may not ask for etcd's version, size or alarms".to_owned()],
            }),
            Err(fault) => Err(fault),
        }
    }

    async fn close(&self) {
        self.members.disconnect();
    }
}

fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

fn revision_of(header: Option<&ResponseHeader>) -> u64 {
    header.map_or(0, |header| header.revision().unsigned_abs())
}

/// Parts a key, less the root, from its value.
fn split(mut kv: PbKeyValue, root_bytes: usize) -> (Vec<u8>, Value) {
    kv.key.drain(..root_bytes.min(kv.key.len()));
    let lease = (kv.lease != 0).then_some(kv.lease);
    (kv.key, Value { bytes: kv.value, revision: kv.mod_revision.unsigned_abs(), lease })
}
