//! Users' controllers, which run on the same runtime as the built-in ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use trimtab_actors::{owners_of, timed};
use trimtab_engine::controller::{self as engine, Next, Outcome, Spec, Triggers, Work, Workers};
use trimtab_engine::election::Duty;
use trimtab_engine::time::Timeout;
use trimtab_engine::{Blueprint, Core, Snapshot};
use trimtab_schemas::check::{Checks, TTL_MS_MAX, cut};
use trimtab_schemas::stored::{Collection, Id, Key};
use trimtab_schemas::type_id;

use crate::{Change, Error, ErrorCode, Kind, Object, ObjectKey, Resource, Result, Store, View};

/// Any error. `?` converts to it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// When a resource is reconciled again, beside whenever it or what it owns changes, and at every resync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Requeue {
    /// At no other time.
    OnChange,
    /// After this long by the store's clock.
    After(Duration),
}

/// Keeps the world as the resources of one kind say that it should be. Add one with
/// [`StoreBuilder::controller`](crate::StoreBuilder::controller).
///
/// Every process that has it stands in its election, and it runs in the one that leads. Methods that are added later
/// will have defaults.
pub trait Controller: Send + Sync + 'static {
    /// The kind that it reconciles, in every namespace.
    type Kind: Kind;

    /// Names its election. It is 1 to 128 ASCII letters, digits, `_`, `-` or `.`.
    fn name(&self) -> &str;

    /// Takes one resource a step towards what it asks for. It runs on the runtime that opened the store, and never
    /// twice at once for one resource. It is not called for a resource that is gone; use a finalizer to hear of that.
    ///
    /// Every write through `store`, its clones and its handles is fenced: none lands once another process may lead.
    /// The future is dropped when this process learns that. An error or a panic is logged, counted and shown in
    /// `status`, and the call is made again after a pause that doubles from 20 ms to 30 seconds.
    fn reconcile(
        &self,
        resource: Resource<Self::Kind>,
        store: &Store,
    ) -> impl Future<Output = Result<Requeue, BoxError>> + Send;

    /// Further resources that a change of any record concerns. It runs on the store's thread, so it must not block.
    fn related(&self, _change: &Change, _view: View<'_>) -> Vec<ObjectKey> {
        Vec::new()
    }

    /// How many resources may be reconciled at once; 16 by default.
    fn concurrency(&self) -> usize {
        16
    }

    /// How long one call may take before it is dropped, and counts as failed; 5 minutes by default.
    fn timeout(&self) -> Duration {
        Duration::from_secs(5 * 60)
    }

    /// How often every resource is reconciled even if nothing has changed; every 5 minutes by default.
    fn resync_interval(&self) -> Duration {
        Duration::from_secs(5 * 60)
    }
}

pub(crate) fn check<C: Controller>(controller: &C, checks: &mut Checks) {
    let bounds = Duration::from_millis(1)..=Duration::from_millis(TTL_MS_MAX);
    checks
        .dotted_id("controller.name", controller.name())
        .require(controller.concurrency() > 0, "controller.concurrency", "must be at least 1")
        .require(bounds.contains(&controller.timeout()), "controller.timeout", "must be 1 ms to 1 year")
        .require(
            bounds.contains(&controller.resync_interval()),
            "controller.resync_interval",
            "must be 1 ms to 1 year",
        );
}

/// Must be called on the runtime where the controller is to run.
pub(crate) fn add_to<C: Controller>(blueprint: &mut Blueprint, controller: Arc<C>) {
    let (name, most) = (controller.name(), controller.concurrency());
    let type_id = type_id(C::Kind::API_VERSION, C::Kind::KIND);
    let spec = Spec::new(format!("{}/{name}", C::Kind::KIND), Duty::Users(name.into()), controller.resync_interval())
        .serves(&type_id)
        .triggers(&[])
        // A resync leaves room for what changes meanwhile.
        .workers(Workers { in_all: most, for_rechecks: most.div_ceil(2) })
        .on_this_runtime();
    let (type_id, timeout) = (type_id.into(), Timeout::new(controller.timeout()));
    blueprint.controller(Adapter { controller, type_id, timeout, has_missed_changes: AtomicBool::new(true) }, spec);
}

struct Adapter<C> {
    controller: Arc<C>,
    type_id: Id,
    timeout: Timeout,
    has_missed_changes: AtomicBool,
}

impl<C: Controller> Adapter<C> {
    fn is_ours(&self, key: &Key) -> bool {
        matches!(key, Key::Object(type_id, _) if *type_id == self.type_id)
    }

    async fn reconcile(&self, core: &Core, key: &Key) -> Result<Next> {
        let Some(object) = core.with_own_writes().await.read::<Object>(key)? else { return Ok(Next::Never) };
        let (name, store) = (object.key.to_string(), Store::over(core.for_guest()));
        let failed = |code: ErrorCode, cause: &str| Error::new(code, format!("{name}: {}", cut(cause, 1024)));
        match self
            .timeout
            .run(trimtab_engine::panics::catch_async(self.controller.reconcile(Resource::read(object)?, &store)))
            .await
        {
            Some(Ok(Ok(Requeue::OnChange))) => Ok(Next::Never),
            Some(Ok(Ok(Requeue::After(pause)))) => Ok(Next::At(core.settings.clock.now().plus(pause))),
            Some(Ok(Err(error))) => {
                Err(failed(error.downcast_ref().map_or(ErrorCode::Internal, Error::code), &error.to_string()))
            }
            Some(Err(panic)) => Err(failed(panic.code(), panic.detail())),
            None => Err(failed(ErrorCode::Internal, &format!("it did not finish in {:?}", self.controller.timeout()))),
        }
    }
}

impl<C: Controller> engine::Controller for Adapter<C> {
    type Key = Key;
    type Report = ();

    fn affected(&self, snapshot: &Snapshot, change: &Change, triggers: &mut Triggers<Key>) {
        let own = match change {
            Change::ObjectCreated { after: it, .. }
            | Change::ObjectChanged { after: it, .. }
            | Change::ObjectRemoved { before: it, .. } => Some(it.key.stored()),
            Change::Corrupt { key, .. } => Some(Key::parse(key)),
            _ => None,
        };
        let owners = owners_of(snapshot, change).map(|owner| owner.key.stored());
        triggers.now(own.into_iter().chain(owners).filter(|key| self.is_ours(key)));
        let related = timed(format_args!("the controller {}", self.controller.name()), || {
            self.controller.related(change, View::new(snapshot))
        });
        triggers.now(related.iter().map(ObjectKey::stored).filter(|key| self.is_ours(key)));
    }

    fn missed_changes(&self) {
        self.has_missed_changes.store(true, Ordering::Relaxed);
    }

    async fn run(&self, core: &Core, work: Work<Key>) -> Result<Outcome<Self>> {
        let Some(key) = work.into_keys().and_then(|mut keys| keys.pop()) else {
            let snapshot = core.current().await?;
            let keys = snapshot.from(Collection::Object.first_key(&self.type_id)).map(|(key, _)| key);
            // Rechecks wait for idle workers, and resources that keep asking for more could take every one.
            let next = if self.has_missed_changes.swap(false, Ordering::Relaxed) { Next::Now } else { Next::Recheck };
            let next = keys.take_while(|key| self.is_ours(key)).map(|key| (key.clone(), next)).collect();
            return Ok(Outcome { next, ..Outcome::default() });
        };
        let next = self.reconcile(core, &key).await?;
        Ok(Outcome { next: vec![(key, next)], ..Outcome::default() })
    }
}
