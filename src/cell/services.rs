//! Follows the processes that instances here name as services, or whose secrets their files hold.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::watch;
use tokio::time::sleep;

use super::PAUSE_MAX;
use crate::connection::Endpoint;
use crate::{ActualLrp, Change, Connection, Epoch, EventKind, StreamExt, WatchOptions};

/// What the store says of one process.
#[derive(Default)]
pub(super) struct Process {
    /// False while a snapshot is arriving.
    pub(super) is_synced: bool,
    /// The instances that get requests, by index and name.
    serving: BTreeMap<(u32, Option<String>), Arc<ActualLrp>>,
    pub(super) secret_versions: BTreeMap<String, Option<Epoch>>,
}

/// Another cell chose this text, and it may go into a script.
fn is_address(host: &str) -> bool {
    !host.starts_with('-') && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte))
}

impl Process {
    /// Each instance's `host:port` for a container port, or else for the first, with commas between.
    pub(super) fn addresses(&self, wanted: Option<u16>) -> String {
        let address = |record: &Arc<ActualLrp>| {
            let port = record.ports.iter().find(|port| wanted.is_none_or(|wanted| wanted == port.container_port))?;
            let (host, port) =
                (record.host.as_ref().filter(|host| is_address(host))?, port.host_port.unwrap_or(port.container_port));
            Some(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
        };
        Vec::from_iter(self.serving.values().filter_map(address)).join(",")
    }

    fn note(&mut self, change: &Change) {
        let (before, after) = match change {
            Change::ActualCreated { after, .. } => (None, Some(after)),
            Change::ActualChanged { before, after, .. } => (Some(before), Some(after)),
            Change::ActualRemoved { before, .. } => (Some(before), None),
            Change::DesiredCreated { after, .. } | Change::DesiredChanged { after, .. } => {
                return self.secret_versions.clone_from(&after.secret_versions);
            }
            Change::Reset { .. } => return *self = Self::default(),
            Change::Synced { .. } => return self.is_synced = true,
            _ => return,
        };
        let key = |record: &ActualLrp| (record.index, record.instance_guid.clone());
        before.map(|old| self.serving.remove(&key(old)));
        self.serving.extend(after.filter(|new| new.is_serving()).map(|new| (key(new), new.clone())));
    }
}

/// One stream for each process, however many instances ask, and for only as long as one does.
#[derive(Default)]
pub(super) struct Services(Arc<Mutex<HashMap<String, watch::Sender<Process>>>>);

async fn keep_current(client: &Endpoint, guid: &str, process: &watch::Sender<Process>) {
    use EventKind::*;
    let kinds = [ActualCreated, ActualChanged, ActualRemoved, DesiredCreated, DesiredChanged];
    loop {
        if let Ok(mut events) = client.watch(WatchOptions::new().snapshot(true).process_guid(guid).kinds(kinds)).await {
            while let Some(Ok(event)) = events.next().await {
                process.send_modify(|process| process.note(&event.change));
            }
        }
        sleep(PAUSE_MAX).await;
    }
}

impl Services {
    pub(super) fn follow(&self, client: &Endpoint, guid: &str) -> watch::Receiver<Process> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(followed) = all.get(guid) {
            return followed.subscribe();
        }
        let (sender, receiver) = watch::channel(Process::default());
        all.insert(guid.to_owned(), sender.clone());
        let (all, client, guid) = (self.0.clone(), client.clone(), guid.to_owned());
        tokio::spawn(async move {
            // Somebody may ask again just as the last one leaves.
            let is_retired = || {
                let mut all = all.lock().unwrap_or_else(PoisonError::into_inner);
                sender.is_closed() && all.remove(&guid).is_some()
            };
            let unwanted = async {
                while !is_retired() {
                    sender.closed().await;
                }
            };
            tokio::select! {
                () = keep_current(&client, &guid, &sender) => {}
                () = unwanted => {}
            }
        });
        receiver
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_or_a_number_is_an_address() {
        assert!(["10.0.0.1", "fd00::1", "db-1.internal"].into_iter().all(is_address));
        assert!(!["x; reboot", "a\nb", "a,b", "$(id)", "a'", "-o", "a\0"].into_iter().any(is_address));
    }
}
