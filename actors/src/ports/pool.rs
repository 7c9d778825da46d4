//! The rules of one pool of ports. A call that fails changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use trimtab_schemas::check::quoted;
use trimtab_schemas::{Error, ErrorCode, Result};

/// An owner's ports, ascending, and who keeps them taken.
#[derive(Debug)]
struct Holding {
    ports: Vec<u16>,
    holders: BTreeSet<String>,
}

#[derive(Debug)]
pub(super) struct Pool {
    min: u16,
    max: u16,
    owners: BTreeMap<String, Holding>,
    /// Every owner's ports, those outside the range too.
    taken: BTreeSet<u16>,
}

fn bad_request(cause: &str) -> Error {
    Error::new(ErrorCode::InvalidRequest, cause)
}

/// With empty names, strangers would share one owner and so one port.
fn check_names(owner: &str, holder: &str) -> Result<()> {
    match (owner, holder) {
        ("", _) => Err(bad_request("ref_id: must not be empty")),
        (_, "") => Err(bad_request("id: must not be empty")),
        _ => Ok(()),
    }
}

impl Pool {
    pub(super) fn new(min: u16, max: u16) -> Result<Self> {
        if min == 0 || min > max {
            return Err(Error::new(ErrorCode::InvalidRange, format!("min: must be 1 to max ({max}), not {min}")));
        }
        Ok(Self { min, max, owners: BTreeMap::new(), taken: BTreeSet::new() })
    }

    /// The runs of free ports, ascending; some are empty. The numbers are wide so that one can end after 65535.
    fn gaps(&self) -> impl Iterator<Item = Range<u32>> {
        let ends = self.taken.range(self.min..=self.max).map(|&port| port.into()).chain([u32::from(self.max) + 1]);
        ends.scan(self.min.into(), |start: &mut u32, end: u32| Some(std::mem::replace(start, end + 1)..end))
    }

    pub(super) fn free(&self) -> usize {
        self.gaps().map(|gap| gap.len()).sum()
    }

    pub(super) fn allocate(&mut self, owner: &str, holder: &str, count: usize, contiguous: bool) -> Result<Vec<u16>> {
        check_names(owner, holder)?;
        if count == 0 {
            return Err(bad_request("count: must be at least 1"));
        }
        let unbroken = |ports: &[u16]| ports.windows(2).all(|pair| pair[1] - pair[0] == 1);
        if let Some(ports) =
            self.join(owner, holder, |ports| ports.len() == count && (!contiguous || unbroken(ports)))?
        {
            return Ok(ports);
        }
        let usable = self.gaps().filter(|gap| !contiguous || gap.len() >= count);
        let ports: Vec<u16> = usable.flatten().take(count).filter_map(|port| port.try_into().ok()).collect();
        if ports.len() < count {
            return Err(Error::new(ErrorCode::RangeFull, "range full"));
        }
        self.take(owner, holder, ports.clone());
        Ok(ports)
    }

    pub(super) fn set_used(&mut self, owner: &str, holder: &str, ports: &[u16]) -> Result<()> {
        check_names(owner, holder)?;
        if ports.contains(&0) {
            return Err(bad_request("ports: must each be 1 to 65535"));
        }
        let ports: Vec<u16> = BTreeSet::from_iter(ports).into_iter().copied().collect();
        if ports.is_empty() || self.join(owner, holder, |held| held == ports)?.is_some() {
            return Ok(());
        }
        if let Some(port) = ports.iter().find(|port| self.taken.contains(port)) {
            return Err(Error::new(ErrorCode::PortInUse, format!("port {port} has another owner")));
        }
        self.take(owner, holder, ports);
        Ok(())
    }

    pub(super) fn release(&mut self, owner: &str, holder: &str) {
        let Some(holding) = self.owners.get_mut(owner) else { return };
        holding.holders.remove(holder);
        if holding.holders.is_empty() {
            for port in &holding.ports {
                self.taken.remove(port);
            }
            self.owners.remove(owner);
        }
    }

    /// Adds a holder to a known owner whose ports `fit`, and returns them.
    fn join(&mut self, owner: &str, holder: &str, fit: impl Fn(&[u16]) -> bool) -> Result<Option<Vec<u16>>> {
        let Some(holding) = self.owners.get_mut(owner) else { return Ok(None) };
        if !fit(&holding.ports) {
            let cause = format!("{} already owns other ports than those asked for", quoted(owner));
            return Err(Error::new(ErrorCode::ShapeMismatch, cause));
        }
        holding.holders.insert(holder.to_owned());
        Ok(Some(holding.ports.clone()))
    }

    fn take(&mut self, owner: &str, holder: &str, ports: Vec<u16>) {
        self.taken.extend(&ports);
        self.owners.insert(owner.to_owned(), Holding { ports, holders: [holder.to_owned()].into() });
    }
}
