//! The events of one kind, as its type.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use crate::{Change, Cursor, Kind, Object, Resource, Result, Stream, StreamExt, Unreadable, Watch};

/// What happened to a resource.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ResourceEvent<K> {
    /// It was created, or fits the type now and did not before.
    Created(Resource<K>),
    /// It was changed. With a `labels` filter, only one of the two may match.
    #[non_exhaustive]
    Changed {
        /// As it was.
        before: Box<Resource<K>>,
        /// As it is.
        after: Resource<K>,
    },
    /// It was removed, and this was its last value.
    Removed(Resource<K>),
    /// An object that does not fit the type was written or removed. The stream goes on.
    #[non_exhaustive]
    Corrupt {
        /// Its key, and what is wrong with it.
        value: Unreadable,
        /// It is gone now.
        removed: bool,
    },
    /// In a snapshot stream: forget what you hold; the current resources follow.
    Reset,
    /// In a snapshot stream: that was every current resource; changes follow.
    Synced,
}

/// A [`Watch`] whose events are typed. It makes the same promises.
pub struct ResourceWatch<K> {
    events: Watch,
    kind: PhantomData<fn() -> K>,
}

impl<K> ResourceWatch<K> {
    pub(super) fn new(events: Watch) -> Self {
        Self { events, kind: PhantomData }
    }

    /// Where to resume to get exactly the events not yet handed out.
    pub fn cursor(&self) -> &Cursor {
        self.events.cursor()
    }
}

fn typed<K: Kind>(change: &Change) -> Option<ResourceEvent<K>> {
    let read = |object: &Arc<Object>, removed: bool| {
        let corrupt =
            |cause: String| ResourceEvent::Corrupt { value: Unreadable::new(object.key.stored(), &cause), removed };
        Resource::read_or_explain(object.clone()).map_err(|cause| Box::new(corrupt(cause)))
    };
    let event = match change {
        Change::ObjectCreated { after, .. } => read(after, false).map(ResourceEvent::Created),
        Change::ObjectChanged { before, after, .. } => read(after, false).map(|after| match read(before, false) {
            Ok(before) => ResourceEvent::Changed { before: Box::new(before), after },
            Err(_) => ResourceEvent::Created(after),
        }),
        Change::ObjectRemoved { before, .. } => read(before, true).map(ResourceEvent::Removed),
        Change::Corrupt { key, cause, removed, .. } => {
            Ok(ResourceEvent::Corrupt { value: Unreadable::new(key, cause), removed: *removed })
        }
        Change::Reset { .. } => Ok(ResourceEvent::Reset),
        Change::Synced { .. } => Ok(ResourceEvent::Synced),
        _ => return None,
    };
    Some(event.unwrap_or_else(|corrupt| *corrupt))
}

impl<K: Kind> Stream for ResourceWatch<K> {
    type Item = Result<ResourceEvent<K>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while let Some(event) = ready!(self.events.poll_next_unpin(context)) {
            if let Some(item) = event.map(|event| typed(&event.change)).transpose() {
                return Poll::Ready(Some(item));
            }
        }
        Poll::Ready(None)
    }
}

impl<K> fmt::Debug for ResourceWatch<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResourceWatch").field("cursor", self.cursor()).finish_non_exhaustive()
    }
}
