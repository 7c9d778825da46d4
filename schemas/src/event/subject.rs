//! Whom a change concerns, for filters.

use std::borrow::Cow;
use std::sync::Arc;

use super::Change;
use crate::stored::{FirstId, Key};
use crate::*;

/// What a record offers to a watch's filters.
#[derive(Clone, Copy, Default)]
pub(crate) struct Subject<'a> {
    pub(crate) process_guid: Option<&'a str>,
    pub(crate) domain: Option<&'a str>,
    pub(crate) cell_id: Option<&'a str>,
    pub(crate) namespace: Option<&'a str>,
    pub(crate) name: Option<&'a str>,
    pub(crate) api_version: Option<&'a str>,
    pub(crate) kind: Option<&'a str>,
    pub(crate) record: Option<&'a dyn Concerns>,
}

/// A record that appears in events.
pub(crate) trait Concerns {
    fn subject(&self) -> Subject<'_>;

    /// None if its kind has no labels.
    fn label_set(&self) -> Option<Cow<'_, Labels>> {
        None
    }
}

impl<'a> Subject<'a> {
    pub(crate) fn of(record: &'a Arc<impl Concerns>) -> Self {
        Self { record: Some(&**record), ..record.subject() }
    }

    pub(crate) fn of_unreadable(key: &'a str) -> Self {
        let parsed = Key::parse(key);
        let is_of_a_process = |collection| parsed.is_in(collection) && collection.row().first_id == FirstId::Process;
        let process_guid = key.split('/').nth(1).filter(|_| parsed.collection().is_some_and(is_of_a_process));
        Self { process_guid, ..Self::default() }
    }

    pub(crate) fn process(guid: &'a str, domain: Option<&'a str>, cell_id: Option<&'a str>) -> Self {
        Self { process_guid: Some(guid), domain, cell_id, ..Self::default() }
    }

    pub(crate) fn cell(cell_id: &'a str) -> Self {
        Self { cell_id: Some(cell_id), ..Self::default() }
    }

    pub(crate) fn named(namespace: &'a str, name: &'a str, cell_id: Option<&'a str>) -> Self {
        Self { namespace: Some(namespace), name: Some(name), cell_id, ..Self::default() }
    }
}

/// Declares each type's subject, and its labels if it has any.
macro_rules! concerns {
    ($($type:ty: |$it:ident| $subject:expr $(, labels $labels:expr)?;)+) => {$(
        impl Concerns for $type {
            fn subject(&self) -> Subject<'_> {
                let $it = self;
                $subject
            }

            $(fn label_set(&self) -> Option<Cow<'_, Labels>> {
                let $it = self;
                Some($labels)
            })?
        }
    )+};
}

concerns! {
    DesiredLrp: |lrp| Subject::process(&lrp.process_guid, Some(&lrp.domain), None);
    ActualLrp: |lrp| Subject::process(&lrp.process_guid, Some(&lrp.domain), lrp.cell_id.as_deref());
    InstanceEnd: |end| Subject::process(&end.instance.process_guid, Some(&end.domain), Some(&end.instance.cell_id));
    StopRequest: |stop| Subject::process(&stop.process_guid, stop.domain.as_deref(), stop.cell_id.as_deref());
    PortRange: |range| Subject { name: Some(&range.name), ..Subject::default() };
    NamedRouter: |router| Subject { name: Some(&router.name), ..Subject::default() };
    Secret: |secret| Subject { name: Some(&secret.name), ..Subject::default() };
    Task: |task| Subject {
        name: Some(&task.task_guid),
        domain: Some(&task.domain),
        cell_id: task.attempt().map(|attempt| &*attempt.cell_id),
        ..Subject::default()
    };
    PortHolding: |holding| Subject::cell(&holding.cell_id);
    GameServer: |server| Subject {
        process_guid: server.status.instance.as_ref().map(|instance| &*instance.process_guid),
        ..Subject::named(&server.namespace, &server.name, server.status.cell_id.as_deref())
    }, labels Cow::Borrowed(&server.labels);
    Allocation: |held| Subject::named(&held.namespace, &held.name, Some(&held.cell_id));
    Member: |member| {
        let unit = if member.group.is_empty() { &member.name } else { &member.group };
        Subject::named(&member.namespace, unit, member.placed_on())
    };
    Interpreter: |interpreter| Subject {
        name: Some(interpreter.name()),
        api_version: Some(interpreter.target().0),
        kind: Some(interpreter.target().1),
        ..Subject::default()
    }, labels Cow::Owned(interpreter.labels());
    Object: |object| Subject {
        process_guid: object.process_guid.as_deref(),
        api_version: Some(object.key.api_version()),
        kind: Some(object.key.kind()),
        ..Subject::named(object.key.namespace(), object.key.name(), None)
    }, labels Cow::Owned(object.labels());
    Route: |route| Subject::named(&route.namespace, &route.name, None);
    Rollout: |rollout| Subject::named(&rollout.namespace, &rollout.name, None);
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

    /// The namespace and name of the record that it concerns, as far as it has them.
    #[doc(hidden)]
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let [subject, _] = self.subjects();
        subject.namespace.into_iter().chain(subject.name)
    }

    /// Every value that a filter could match, or none if the change may pass a filter without matching it.
    #[doc(hidden)]
    pub fn topics(&self) -> Option<impl Iterator<Item = &str>> {
        let is_matched = !matches!(self, Self::Corrupt { .. } | Self::Reset {} | Self::Synced { .. });
        let sides = is_matched.then(|| self.subjects().into_iter())?;
        Some(sides.flat_map(|it| [it.process_guid, it.domain, it.cell_id, it.namespace, it.name, it.kind]).flatten())
    }
}
