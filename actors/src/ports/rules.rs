//! The family's rules: named ranges, and ports that are asked of a pool directly.

use std::sync::Arc;

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::check::{Checks, NAME_BYTES_MAX};
use trimtab_schemas::stored::{Collection, GuardValue, Id, Key};
use trimtab_schemas::{
    Applied, DEFAULT_RANGE, Effect, Error, ErrorCode, HeldPort, Owner, PortHolding, PortPool, PortRange, Precondition,
    Result,
};

use super::picker::Picker;
use super::pool::{Wish, gaps};
use crate::owners;
use crate::ports::{PortIndex, Writes};
use crate::reads::Reads;

const RANGES_MAX: usize = 256;
const HOLDERS_MAX: usize = 1_000;

/// Every readable range, by name, with the default one even if it is not stored.
pub(crate) fn ranges(snapshot: &Snapshot) -> Vec<PortRange> {
    let stored = snapshot.scan(Collection::Range).filter_map(|(_, entry)| entry.record_as::<PortRange>());
    let mut all: Vec<PortRange> = stored.map(|range| (**range).clone()).collect();
    all.extend(snapshot.entry(&Key::Range(DEFAULT_RANGE.into())).is_none().then(PortRange::default));
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}

/// The range of that name, or of none; else an `UnknownRange` that blames `field`.
pub(crate) fn range_named(tx: &mut Tx<'_>, field: &str, name: Option<&str>) -> Result<PortRange> {
    let name = name.unwrap_or(DEFAULT_RANGE);
    match tx.get::<PortRange>(&Key::Range(name.into()))? {
        Some(range) => Ok((*range).clone()),
        None if name == DEFAULT_RANGE => Ok(PortRange::default()),
        None => Err(Error::invalid(field, format!("no port range is named {name}")).with_code(ErrorCode::UnknownRange)),
    }
}

/// Fails with an `UnknownCell` that blames `field`, unless the cell has registered. It need not be present.
pub(crate) fn known_cell(tx: &mut Tx<'_>, field: &str, cell: &str) -> Result<()> {
    let unknown =
        || Error::invalid(field, format!("no cell has registered as {cell}")).with_code(ErrorCode::UnknownCell);
    if tx.exists(&Key::Cell(cell.into())) { Ok(()) } else { Err(unknown()) }
}

/// Checks that `new` overlaps no other range. The guard key makes that hold against other processes too.
fn make_room(tx: &mut Tx<'_>, new: &PortRange) -> Result<()> {
    let others: Vec<PortRange> = ranges(tx.unguarded()).into_iter().filter(|other| other.name != new.name).collect();
    let (field, cause) = match others.iter().find(|other| other.min <= new.max && new.min <= other.max) {
        Some(PortRange { name, min, max, .. }) => (
            if new.min >= *min { "min" } else { "max" },
            format!("{} ({} to {}) would overlap {name} ({min} to {max})", new.name, new.min, new.max),
        ),
        None if others.len() >= RANGES_MAX => ("name", format!("would be one more than {RANGES_MAX} ranges")),
        None => {
            tx.put(Key::Guard("ranges".into(), "all".into()), GuardValue {});
            return Ok(());
        }
    };
    Err(Error::invalid(field, cause).with_code(ErrorCode::InvalidRange))
}

pub(super) fn put_range(tx: &mut Tx<'_>, range: &PortRange) -> Result<Applied<PortRange>> {
    let effect = match range_named(tx, "name", Some(&range.name)) {
        Ok(old) if old == *range => return Ok(Applied::new(old, Effect::Unchanged)),
        Ok(_) => Effect::Changed,
        Err(_absent_or_unreadable) => Effect::Created,
    };
    make_room(tx, range)?;
    tx.put(Key::Range(range.name.as_str().into()), range.clone());
    Ok(Applied::new(range.clone(), effect))
}

/// Says whether it was stored.
pub(super) fn delete_range(tx: &mut Tx<'_>, name: &Id) -> Result<bool> {
    let key = Key::Range(name.clone());
    let stored = tx.exists(&key);
    if stored && **name == *DEFAULT_RANGE {
        make_room(tx, &PortRange::default())?;
    }
    tx.delete(key);
    Ok(stored)
}

/// One holder of one owner in one pool.
#[derive(Clone)]
pub(crate) struct Holder {
    cell: Id,
    range: Id,
    pub(crate) owner: Id,
    pub(crate) id: String,
}

/// The holder's id under which an object holds the ports that it owns.
pub(crate) const OWNERS_HOLDER: &str = "owner";

impl Holder {
    pub(crate) fn new(cell_id: &str, range: &str, ref_id: &str, id: &str) -> Result<Self> {
        let mut checks = Checks::default();
        checks.typed(ErrorCode::InvalidRequest).dotted_id("cell_id", cell_id).dotted_id("range", range);
        checks.dotted_id("ref_id", ref_id).require(!id.is_empty(), "id", "must not be empty");
        checks.bytes("id", id.len(), NAME_BYTES_MAX).finish()?;
        Ok(Self { cell: cell_id.into(), range: range.into(), owner: ref_id.into(), id: id.to_owned() })
    }

    fn key(&self) -> Key {
        Key::Holding(self.cell.clone(), Arc::new((self.range.clone(), self.owner.clone())))
    }
}

fn pool_range(tx: &mut Tx<'_>, cell: &str, range: &str) -> Result<PortRange> {
    known_cell(tx, "cell_id", cell)?;
    range_named(tx, "range", Some(range))
}

pub(crate) fn grant(tx: &mut Tx<'_>, holder: &Holder, wish: &Wish, owned_by: Option<&Owner>) -> Result<Vec<u16>> {
    let range = pool_range(tx, &holder.cell, &holder.range)?;
    if wish.is_for_nothing() {
        return Ok(Vec::new());
    }
    let mut holding = match tx.get::<PortHolding>(&holder.key())? {
        Some(holding) => wish.must_fit(&holder.owner, &holding.ports).map(|()| (*holding).clone())?,
        None => {
            let mut picker = Picker::new(tx.unguarded(), holder.cell.clone())?;
            picker.avoid_written(tx);
            let ports = match wish {
                Wish::Any { count, contiguous } => picker.pick(&range, *count, *contiguous)?,
                Wish::These(ports) => picker.take(ports.iter().copied()).map(|()| ports.clone())?,
            };
            picker.commit(tx);
            PortHolding::new(&holder.cell, &holder.range, &holder.owner, ports)
        }
    };
    let (ports, owner) = (holding.ports.clone(), holding.owned_by.take());
    let stored = (!holding.holders.is_empty()).then_some(owner.as_deref());
    holding.owned_by =
        owners::after_write(tx, stored, owned_by, Precondition::None, || format!("the holding {}", holder.owner))?;
    if holding.holders.insert(holder.id.clone()) || holding.owned_by != owner {
        if holding.holders.len() > HOLDERS_MAX {
            let cause = format!("would be one more than the {HOLDERS_MAX} holders that an owner may have");
            return Err(Error::invalid("id", cause).with_code(ErrorCode::InvalidRequest));
        }
        tx.put(holder.key(), holding);
    }
    Ok(ports)
}

/// What is held can be released though its cell or range is gone. An unreadable holding is deleted.
pub(crate) fn release(tx: &mut Tx<'_>, holder: &Holder) -> Result<()> {
    match tx.get::<PortHolding>(&holder.key()) {
        Ok(None) => drop(pool_range(tx, &holder.cell, &holder.range)?),
        Ok(Some(holding)) if !holding.holders.contains(&holder.id) => {}
        Ok(Some(holding)) if holding.holders.len() > 1 => {
            let mut holding = (*holding).clone();
            holding.holders.remove(&holder.id);
            holding.owned_by.take_if(|_| holder.id == OWNERS_HOLDER);
            tx.put(holder.key(), holding);
        }
        _ => tx.delete(holder.key()),
    }
    Ok(())
}

/// Releases ports for the object that owned them. Others who hold them too keep them.
pub(crate) fn release_for_owner(tx: &mut Tx<'_>, key: &Key) -> Result<()> {
    let Some(holding) = tx.get::<PortHolding>(key)? else { return Ok(()) };
    release(tx, &Holder::new(&holding.cell_id, &holding.range, &holding.ref_id, OWNERS_HOLDER)?)
}

pub(super) fn pool(tx: &mut Tx<'_>, cell: &Id, range: &str) -> Result<PortPool> {
    let (range, snapshot) = (pool_range(tx, cell, range)?, tx.unguarded());
    let all = ranges(snapshot);
    let mut held = Vec::new();
    for (key, entry) in snapshot.of_cell(cell.clone(), Key::Identity) {
        let value = entry.value();
        let ports = value.held_ports().into_iter().filter(|(on, _)| *on == &**cell).map(|(_, port)| port);
        let shown = ports.filter(|port| range.contains(*port) || !all.iter().any(|other| other.contains(*port)));
        held.extend(shown.map(|port| HeldPort::new(port, key)));
    }
    held.sort();
    // A fleet's instance and its game server are one holder.
    held.dedup_by_key(|held| held.port);
    let free = gaps(range.min..=range.max, snapshot.index::<PortIndex>().held(cell, range.min..=range.max));
    let free = free.map(|gap| gap.end - gap.start).sum();
    Ok(PortPool::new(cell, range, free, held))
}
