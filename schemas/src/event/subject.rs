//! Whom a change concerns, for filters.

use super::Change;
use crate::stored::Key;
use crate::{ActualLrp, GameServer, Member, Object};

#[derive(Clone, Copy, Default)]
pub(super) struct Subject<'a> {
    pub(super) process_guid: Option<&'a str>,
    pub(super) domain: Option<&'a str>,
    pub(super) cell_id: Option<&'a str>,
    pub(super) namespace: Option<&'a str>,
    pub(super) name: Option<&'a str>,
}

impl<'a> Subject<'a> {
    fn process(guid: &'a str, domain: Option<&'a str>, cell_id: Option<&'a str>) -> Self {
        Self { process_guid: Some(guid), domain, cell_id, ..Self::default() }
    }

    fn actual(record: &'a ActualLrp) -> Self {
        Self::process(&record.process_guid, Some(&record.domain), record.cell_id.as_deref())
    }

    fn cell(cell_id: &'a str) -> Self {
        Self { cell_id: Some(cell_id), ..Self::default() }
    }

    fn named(namespace: &'a str, name: &'a str, cell_id: Option<&'a str>) -> Self {
        Self { namespace: Some(namespace), name: Some(name), cell_id, ..Self::default() }
    }

    fn member(member: &'a Member) -> Self {
        Self::named(
            &member.namespace,
            if member.group.is_empty() { &member.name } else { &member.group },
            member.placed_on(),
        )
    }

    fn object(object: &'a Object) -> Self {
        let named = Self::named(object.key.namespace(), object.key.name(), None);
        Self { process_guid: object.process_guid.as_deref(), ..named }
    }

    fn server(server: &'a GameServer) -> Self {
        let process_guid = server.status.instance.as_ref().map(|instance| &*instance.process_guid);
        Self { process_guid, ..Self::named(&server.namespace, &server.name, server.status.cell_id.as_deref()) }
    }
}

impl Change {
    /// The process that the change concerns, if any.
    pub fn process_guid(&self) -> Option<&str> {
        self.subjects()[0].process_guid
    }

    /// The cell that the change concerns, if any: the one after it, else the one before.
    pub fn cell_id(&self) -> Option<&str> {
        let [before, after] = self.subjects();
        after.cell_id.or(before.cell_id)
    }

    /// Every value that a filter could match, or none if the change may pass a filter without matching it.
    #[doc(hidden)]
    pub fn topics(&self) -> Option<impl Iterator<Item = &str>> {
        let is_matched = !matches!(self, Self::Corrupt { .. } | Self::Reset {} | Self::Synced { .. });
        is_matched.then(|| {
            let sides = self.subjects().into_iter();
            sides.flat_map(|side| [side.process_guid, side.domain, side.cell_id, side.namespace, side.name]).flatten()
        })
    }

    /// The subject before and after; the same twice where the change has one side.
    pub(super) fn subjects(&self) -> [Subject<'_>; 2] {
        let only = match self {
            Self::ActualChanged { before, after } => return [Subject::actual(before), Subject::actual(after)],
            Self::ActualCreated { after: record } | Self::ActualRemoved { before: record } => Subject::actual(record),
            Self::DesiredCreated { after: lrp }
            | Self::DesiredChanged { after: lrp, .. }
            | Self::DesiredRemoved { before: lrp } => Subject::process(&lrp.process_guid, Some(&lrp.domain), None),
            Self::ActualCrashed { process_guid, domain, cell_id, .. } => {
                Subject::process(process_guid, Some(domain), Some(cell_id))
            }
            Self::InstanceEnded { end } => {
                Subject::process(&end.instance.process_guid, Some(&end.domain), Some(&end.instance.cell_id))
            }
            Self::StopRequested { request } => {
                Subject::process(&request.process_guid, request.domain.as_deref(), request.cell_id.as_deref())
            }
            Self::CellAppeared { after: cell }
            | Self::CellChanged { after: cell, .. }
            | Self::CellDisappeared { before: cell } => Subject::cell(&cell.cell_id),
            Self::CellTainted { cell_id, .. } | Self::CellForgotten { cell_id } => Subject::cell(cell_id),
            Self::PortRangeCreated { after: range }
            | Self::PortRangeChanged { after: range, .. }
            | Self::PortRangeRemoved { before: range } => Subject { name: Some(&range.name), ..Subject::default() },
            Self::PortHoldingCreated { after: holding }
            | Self::PortHoldingChanged { after: holding, .. }
            | Self::PortHoldingRemoved { before: holding } => Subject::cell(&holding.cell_id),
            Self::GameServerChanged { before, after } => return [Subject::server(before), Subject::server(after)],
            Self::GameServerCreated { after: server } | Self::GameServerRemoved { before: server } => {
                Subject::server(server)
            }
            Self::AllocationCreated { after: held } | Self::AllocationRemoved { before: held } => {
                Subject::named(&held.namespace, &held.name, Some(&held.cell_id))
            }
            Self::MemberChanged { before, after } => return [Subject::member(before), Subject::member(after)],
            Self::MemberCreated { after: member } | Self::MemberRemoved { before: member } => Subject::member(member),
            Self::UnitChanged { after, .. } => Subject::named(after.key.namespace(), after.key.name(), None),
            Self::InterpreterCreated { after: interpreter }
            | Self::InterpreterChanged { after: interpreter, .. }
            | Self::InterpreterRemoved { before: interpreter } => {
                Subject { name: Some(interpreter.name()), ..Subject::default() }
            }
            Self::ObjectChanged { before, after } => return [Subject::object(before), Subject::object(after)],
            Self::ObjectCreated { after: object } | Self::ObjectRemoved { before: object } => Subject::object(object),
            Self::RouteCreated { after: route }
            | Self::RouteChanged { after: route, .. }
            | Self::RouteRemoved { before: route } => Subject::named(&route.namespace, &route.name, None),
            Self::RolloutCreated { after: rollout }
            | Self::RolloutChanged { after: rollout, .. }
            | Self::RolloutRemoved { before: rollout } => Subject::named(&rollout.namespace, &rollout.name, None),
            Self::Corrupt { key, .. } => {
                let of_a_process =
                    matches!(Key::parse(key), Key::Desired(_) | Key::Slot(..) | Key::Stop(..) | Key::End(..));
                Subject { process_guid: key.split('/').nth(1).filter(|_| of_a_process), ..Subject::default() }
            }
            Self::Reset {} | Self::Synced { .. } => Subject::default(),
        };
        [only; 2]
    }
}
