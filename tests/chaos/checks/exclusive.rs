//! Nothing has two holders: in the store at any revision, or in the minds of callers.

use std::collections::HashMap;

use trimtab::{Change, GameServer};
use trimtab_schemas::stored::{CellRecord, Collection, Key, Record, Slot};

use super::Verdict;
use crate::history::Hold;
use crate::replay::{Replay, State, Step};

const HOLDERS: [Collection; 3] = [Collection::Slot, Collection::Server, Collection::Holding];

pub fn exclusive(replay: &Replay) -> Verdict {
    for step in &replay.steps {
        let mut verdict = nothing_is_taken_over(step);
        if step.touches(&HOLDERS) {
            verdict =
                verdict.and(ports(&step.after)).and(indices(&step.after)).and(memory(step)).and(servers(&step.after));
        }
        verdict.map_err(|cause| format!("at revision {} {cause}", step.revision))?;
    }
    let mut holds = Vec::from_iter(&replay.history.holds);
    holds.sort_by_key(|hold| (&hold.what, hold.during.start));
    let overlap = |pair: &&[&Hold]| {
        pair[0].what == pair[1].what && pair[0].by != pair[1].by && pair[1].during.start < pair[0].during.end
    };
    let shared = holds.windows(2).find(overlap);
    require!(shared.is_none(), "two callers were given the same: {shared:?}");
    Ok(())
}

fn nothing_is_taken_over(step: &Step) -> Verdict {
    for change in step.changes() {
        match change {
            Change::MemberChanged { before, after, .. } if before.cell.is_some() && after.cell.is_some() => {
                require!(before.cell == after.cell, "a bound member was bound elsewhere: {change:?}");
            }
            // A slot that has two running copies is among what cannot be read back.
            Change::Corrupt { .. } => require!(step.author.is_none(), "a store wrote an unsound value: {change:?}"),
            _ => {}
        }
    }
    Ok(())
}

fn ports(state: &State) -> Verdict {
    let mut holders: HashMap<(&str, u16), &Key> = HashMap::new();
    for (key, stored) in HOLDERS.into_iter().flat_map(|collection| state.scan(collection)) {
        // A fleet's server shows the ports of its copy.
        if matches!(&stored.decoded.record, Record::Server(server) if server.status.instance.is_some()) {
            continue;
        }
        for port in stored.decoded.held_ports() {
            let other = holders.insert(port, key);
            require!(other.is_none(), "the port {port:?} is held by {key} and by {other:?}");
        }
    }
    Ok(())
}

fn indices(state: &State) -> Verdict {
    for slot in state.all::<Slot>(Collection::Slot) {
        let running = slot.records.iter().filter(|lrp| lrp.is_serving() && !lrp.is_superseded());
        require!(running.count() <= 1, "an index runs twice: {slot:?}");
    }
    Ok(())
}

/// The memory on a cell that was placed there, and the memory that the cell has only reported.
fn usage(state: &State, cell: &str) -> (u64, u64) {
    let records = state.all::<Slot>(Collection::Slot).flat_map(|slot| &slot.records);
    records.filter(|lrp| lrp.cell_id.as_deref() == Some(cell)).fold((0, 0), |(placed, reported), lrp| {
        if lrp.placed { (placed + lrp.memory_mb, reported) } else { (placed, reported + lrp.memory_mb) }
    })
}

/// A cell that returns may report an instance whose record was deleted meanwhile, and is believed even if it is full.
/// Whatever is placed after that must leave room for it.
fn memory(step: &Step) -> Verdict {
    for cell in step.after.all::<CellRecord>(Collection::Cell).map(|record| &record.registration) {
        let [(placed_before, reported_before), (placed, reported)] =
            [&step.before, &step.after].map(|state| usage(state, &cell.cell_id));
        let used = placed + if placed > placed_before { reported.min(reported_before) } else { 0 };
        require!(used <= cell.memory_mb, "{used} MB are placed on {}, which has {}", cell.cell_id, cell.memory_mb);
    }
    Ok(())
}

/// Every request here asks for an Idle server, so none may share one.
fn servers(state: &State) -> Verdict {
    let shared = state.all::<GameServer>(Collection::Server).find(|server| server.status.request_keys.len() > 1);
    require!(shared.is_none(), "a server has two matches: {shared:?}");
    Ok(())
}
