//! Indexes, which every snapshot keeps in step with its records.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;

use trimtab_schemas::stored::{Decoded, Key};
use trimtab_schemas::{Error, ErrorCode, Result};

use crate::panics;

/// Something derived from records alone. Cloning it must be cheap, since each snapshot that changes it has its own.
pub trait Index: Clone + Send + Sync + 'static {
    /// Names it for an operator.
    fn name(&self) -> &str;

    /// Whether a write of `key` can change it.
    fn covers(&self, key: &Key) -> bool;

    fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>);

    /// Why it cannot be relied on for now.
    fn fault(&self) -> Option<&Error> {
        None
    }
}

/// An [`Index`] of any type.
trait Erased: Any + Send + Sync {
    fn name(&self) -> &str;
    fn covers(&self, key: &Key) -> bool;
    fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>);
    fn fault(&self) -> Option<&Error>;
    fn duplicate(&self) -> Arc<dyn Erased>;
}

impl<I: Index> Erased for I {
    fn name(&self) -> &str {
        Index::name(self)
    }

    fn covers(&self, key: &Key) -> bool {
        Index::covers(self, key)
    }

    fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        Index::update(self, key, before, after);
    }

    fn fault(&self) -> Option<&Error> {
        Index::fault(self)
    }

    fn duplicate(&self) -> Arc<dyn Erased> {
        Arc::new(self.clone())
    }
}

#[derive(Clone)]
struct Registered {
    type_id: TypeId,
    index: Arc<dyn Erased>,
    /// Why it is switched off. Trying the same write again would only panic again, and hold the cache there for ever.
    fault: Option<Arc<Error>>,
}

impl Registered {
    fn fault(&self) -> Option<&Error> {
        self.fault.as_deref().or_else(|| self.index.fault())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Indexes(Vec<Registered>);

impl fmt::Debug for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|one| one.index.name())).finish()
    }
}

impl Indexes {
    pub(crate) fn add<I: Index>(&mut self, index: I) {
        self.0.push(Registered { type_id: TypeId::of::<I>(), index: Arc::new(index), fault: None });
    }

    pub(crate) fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        for one in self.0.iter_mut().filter(|one| one.fault.is_none() && one.index.covers(key)) {
            if Arc::strong_count(&one.index) > 1 {
                one.index = one.index.duplicate();
            }
            let index = Arc::get_mut(&mut one.index).expect("no other snapshot has it now");
            if let Err(panic) = panics::catch(|| index.update(key, before, after)) {
                let detail = format!("the index {} is switched off, since {key} caused {panic}", index.name());
                tracing::error!("{detail}");
                one.fault = Some(Arc::new(Error::new(ErrorCode::Internal, detail)));
            }
        }
    }

    /// The first index of this type that is `wanted`, or why it is switched off.
    pub(crate) fn find<I: Index>(&self, wanted: impl Fn(&I) -> bool) -> Option<Result<&I>> {
        self.0.iter().filter(|one| one.type_id == TypeId::of::<I>()).find_map(|one| {
            let index = (&*one.index as &dyn Any).downcast_ref::<I>().filter(|index| wanted(index))?;
            Some(one.fault().map_or(Ok(index), |fault| Err(fault.clone())))
        })
    }

    pub(crate) fn faults(&self) -> impl Iterator<Item = &Error> {
        self.0.iter().filter_map(Registered::fault)
    }
}
