//! Chooses a healthy member, and another when that one fails.
//!
//! etcd-client's balancer has no health check and no retry, so each connection here has one endpoint.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Client, GetOptions, KvClient};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::config::Etcd;
use super::errors::classify;
use crate::backend::Fault;

/// Older servers report watch progress ahead of events, which would make reads stale, and lose events.
const OLDEST_VERSION: [u32; 3] = [3, 5, 13];

/// The default of 4 MiB is less than one page of a listing.
pub(super) const RECEIVE_BYTES_MAX: usize = 512 * 1024 * 1024;

/// A connection to one member.
pub(super) struct Member {
    pub(super) endpoint: String,
    pub(super) client: Client,
    pub(super) kv: KvClient,
    /// Set by the first call that fails, so that the watch and other calls leave this member too.
    pub(super) failed: CancellationToken,
}

impl Member {
    /// Runs one request with a deadline. A transient fault gives up on this connection.
    pub(super) async fn call<T>(
        &self,
        timeout: Duration,
        request: impl Future<Output = Result<T, etcd_client::Error>>,
    ) -> Result<T, Fault> {
        let fault = match self.failed.run_until_cancelled(tokio::time::timeout(timeout, request)).await {
            Some(Ok(Ok(reply))) => return Ok(reply),
            Some(Ok(Err(error))) => classify(&self.endpoint, &error),
            Some(Err(_)) => self.interrupted(&format!("no answer in {timeout:?}")),
            None => self.interrupted("the connection failed"),
        };
        Err(self.judge(fault))
    }

    pub(super) fn interrupted(&self, cause: &str) -> Fault {
        Fault::Interrupted(format!("etcd at {}: {cause}", self.endpoint))
    }

    /// A new connection brings a new token and fresh certificates, so it cures those faults as well.
    pub(super) fn judge(&self, fault: Fault) -> Fault {
        if fault.is_transient() && !self.failed.is_cancelled() {
            tracing::debug!(%fault, "leaving an etcd member");
            self.failed.cancel();
        }
        fault
    }

    /// The current revision. Counting an absent key is the cheapest linearizable read.
    pub(super) async fn revision(&self, root: &str, timeout: Duration) -> Result<u64, Fault> {
        let reply = self.call(timeout, self.kv.clone().get(root, Some(GetOptions::new().with_count_only()))).await?;
        Ok(super::revision_of(reply.header()))
    }
}

/// The cluster, and the member in use.
pub(super) struct Members {
    pub(super) config: Etcd,
    current: parking_lot::Mutex<Option<Arc<Member>>>,
    /// Held while connecting, with the last round's failure for those who waited on it.
    connecting: Mutex<Option<(tokio::time::Instant, Fault)>>,
}

impl Members {
    pub(super) fn new(config: Etcd) -> Self {
        Self { config, current: parking_lot::Mutex::new(None), connecting: Mutex::new(None) }
    }

    fn healthy(&self) -> Option<Arc<Member>> {
        self.current.lock().clone().filter(|member| !member.failed.is_cancelled())
    }

    pub(super) async fn current(&self) -> Result<Arc<Member>, Fault> {
        if let Some(member) = self.healthy() {
            return Ok(member);
        }
        let arrived = tokio::time::Instant::now();
        let mut last_failure = self.connecting.lock().await;
        if let Some(member) = self.healthy() {
            return Ok(member);
        }
        if let Some((_, fault)) = last_failure.as_ref().filter(|(ended, _)| *ended > arrived) {
            return Err(fault.clone());
        }
        let member = self.race().await;
        *last_failure = member.as_ref().err().map(|fault| (tokio::time::Instant::now(), fault.clone()));
        *self.current.lock() = member.as_ref().ok().cloned();
        member
    }

    /// A second connection to a member. It ends with the first, but its own failure touches nothing else.
    pub(super) async fn another_connection(&self, first: &Member) -> Result<Arc<Member>, Fault> {
        Ok(Arc::new(Member { failed: first.failed.child_token(), ..self.connect(&first.endpoint).await? }))
    }

    pub(super) fn disconnect(&self) {
        if let Some(member) = self.current.lock().take() {
            member.failed.cancel();
        }
    }

    /// Tries every member at once, so that a frozen one costs no time.
    async fn race(&self) -> Result<Arc<Member>, Fault> {
        let mut attempts: FuturesUnordered<_> = self.config.endpoints.iter().map(|url| self.connect(url)).collect();
        let mut faults: Vec<Fault> = Vec::new();
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(member) => {
                    tracing::debug!(endpoint = member.endpoint, "using an etcd member");
                    return Ok(Arc::new(member));
                }
                Err(fault) => faults.push(fault),
            }
        }
        let causes = faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("; ");
        Err(if faults.iter().any(Fault::is_transient) {
            Fault::Unreachable(format!("cannot reach {causes}"))
        } else {
            Fault::Rejected(format!("cannot use {causes}"))
        })
    }

    /// A member is usable if it has a quorum, lets us read our prefix and is new enough.
    async fn connect(&self, endpoint: &str) -> Result<Member, Fault> {
        let timeout = self.config.attempt_timeout;
        let options = self.config.connect_options(endpoint)?;
        let client = tokio::time::timeout(timeout, Client::connect([endpoint], Some(options)))
            .await
            .map_err(|_| Fault::Unreachable(format!("etcd at {endpoint}: no answer in {timeout:?}")))?
            .map_err(|error| classify(endpoint, &error))?;
        let kv = client.kv_client().max_decoding_message_size(RECEIVE_BYTES_MAX);
        let member = Member { endpoint: endpoint.to_owned(), client, kv, failed: CancellationToken::new() };

        member.revision(&self.config.root(), timeout).await?;
        match member.call(timeout, member.client.maintenance_client().status()).await {
            Ok(status) => refuse_old(endpoint, status.version())?,
            Err(Fault::Rejected(cause)) => tracing::warn!(cause, "cannot check that etcd is 3.5.13 or later"),
            Err(fault) => return Err(fault),
        }
        Ok(member)
    }
}

fn numbers(version: &str) -> Vec<u32> {
    version.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}

fn refuse_old(endpoint: &str, version: &str) -> Result<(), Fault> {
    if numbers(version).as_slice() >= OLDEST_VERSION.as_slice() {
        return Ok(());
    }
    Err(Fault::Rejected(format!(
        "etcd at {endpoint}: it is version {version}, and 3.5.13 or later is needed, because older servers can \
         lose watch events or report progress ahead of them"
    )))
}

/// Advice for versions that work but have known faults.
pub(super) fn advice(version: &str) -> Option<String> {
    let dated = matches!(numbers(version)[..], [3, 5, ..33] | [3, 6, ..14]);
    dated.then(|| format!("etcd {version} has known faults in quotas, leases or watches; 3.5.33 and 3.6.14 fix them"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_numbers() {
        for old in ["3.4.40", "3.5.9", "3.5.12", "", "nonsense"] {
            assert!(refuse_old("here", old).is_err(), "{old}");
        }
        for new in ["3.5.13", "3.5.100", "3.6.0-rc.1", "3.10.0", "4.0.0"] {
            assert_eq!(refuse_old("here", new), Ok(()), "{new}");
        }
        assert!(advice("3.5.30").is_some() && advice("3.6.13").is_some());
        assert_eq!((advice("3.5.33"), advice("3.7.0")), (None, None));
    }
}
