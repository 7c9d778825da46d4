//! The host ports that a stored value holds.
//!
//! A port is held by standing in such a value and in no other way, so it is freed by the write that ends its holder.

use serde_json::Value;

use super::{Decoded, Record};
use crate::ServerPort;

fn on(cell: Option<&str>, ports: impl Iterator<Item = u16>) -> impl Iterator<Item = (&str, u16)> {
    ports.filter_map(move |port| Some((cell?, port)))
}

impl Decoded {
    /// Each port, with its cell.
    pub fn held_ports(&self) -> Vec<(&str, u16)> {
        match &self.record {
            Record::Slot(slot) => {
                let each = slot.records.iter();
                each.flat_map(|lrp| {
                    on(lrp.cell_id.as_deref(), lrp.assigned_ports.iter().filter_map(|port| port.host_port))
                })
                .collect()
            }
            Record::Server(server) => {
                let taken = server.status.ports.iter().filter(|port| port.needs_host_ports());
                on(server.status.cell_id.as_deref(), taken.filter_map(ServerPort::host_ports).flatten()).collect()
            }
            Record::Holding(holding) => on(Some(&holding.cell_id), holding.ports.iter().copied()).collect(),
            Record::Unreadable(_) => self.original.as_deref().map(salvage).unwrap_or_default(),
            _ => Vec::new(),
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// What an unreadable slot or server seems to hold. One word that only a later release knows must not free its ports.
fn salvage(value: &Value) -> Vec<(&str, u16)> {
    let number = |value: &Value| u16::try_from(value.as_u64()?).ok();
    let block = move |span: &Value| Some(number(&span["min"])?..=number(&span["max"])?);
    let (slot, server) = (&value["record"]["records"], &value["record"]["status"]);
    let holders = items(slot).map(|lrp| (lrp, &lrp["assigned_ports"])).chain([(server, &server["ports"])]);
    let held = holders.flat_map(|(holder, ports)| {
        let taken = items(ports).filter(|port| port["policy"] != "LoadBalancer");
        let numbers = taken.flat_map(move |port| {
            number(&port["host_port"]).into_iter().chain(block(&port["host_port_range"]).into_iter().flatten())
        });
        on(holder["cell_id"].as_str(), numbers)
    });
    held.take(u16::MAX.into()).collect()
}
