//! Starts the actors, and finds each by the type of its controller.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use actix::{ActorContext, ActorFutureExt, Addr, AsyncContext, Context, WrapFuture};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use trimtab_schemas::{ControllerStatus, Result};

use super::actor::{ControllerActor, Request};
use super::signals::{self, Signal};
use super::{Controller, Spec, Work};
use crate::commit::command::Command;
use crate::commit::pipeline::Pipeline;
use crate::core::Core;
use crate::election::{Ballot, Candidacy, Duty, Term};
use crate::snapshot::Snapshot;

/// What an actor posts for others to read. `status` and metrics must work while the store's thread is busy.
pub(super) struct Board {
    pub(super) status: Mutex<ControllerStatus>,
    pub(super) term: Mutex<Option<Term>>,
}

struct Typed<C: Controller> {
    controller: Arc<C>,
    address: Addr<ControllerActor<C>>,
}

pub(crate) struct Listed {
    type_id: TypeId,
    /// A [`Typed`].
    typed: Box<dyn Any + Send + Sync>,
    duty: Duty,
    kind: Option<String>,
    board: Arc<Board>,
}

/// Runs an actor, which leads whenever this candidacy does.
type Start = Box<dyn FnOnce(&Core, &Rc<Pipeline>, Option<Candidacy>)>;

/// Makes an actor's mailbox, on the store's thread.
pub(crate) type Registration = Box<dyn FnOnce() -> (Listed, Start) + Send>;

pub(crate) fn register<C: Controller>(controller: Arc<C>, mut spec: Spec) -> Registration {
    Box::new(move || {
        let (mut context, mut status) = (Context::<ControllerActor<C>>::new(), ControllerStatus::default());
        (status.name, status.duty) = (spec.name.clone(), spec.duty.name());
        let board = Arc::new(Board { status: Mutex::new(status), term: Mutex::default() });
        let typed = Box::new(Typed { controller: controller.clone(), address: context.address() });
        let (duty, kind) = (spec.duty.clone(), spec.kind.clone());
        let listed = Listed { type_id: TypeId::of::<C>(), typed, duty, kind, board: board.clone() };
        let start = move |core: &Core, pipeline: &Rc<Pipeline>, candidacy: Option<Candidacy>| {
            let first = core.actors.0.iter().find(|other| other.duty == spec.duty);
            spec.speaks_for_duty = candidacy.is_some() && first.is_some_and(|first| Arc::ptr_eq(&first.board, &board));
            if candidacy.is_some() || spec.duty == Duty::Always {
                core.metrics.note_failures(&spec.name, 0);
                let signals = signals::of(core.clone(), controller.clone(), spec.clone(), candidacy);
                let until_closing = signals.take_until(core.closing.clone().cancelled_owned());
                context.add_stream(until_closing.chain(futures_util::stream::iter([Signal::Deposed])));
            }
            let actor = ControllerActor::new(controller, spec, core.clone(), pipeline.clone(), board);
            let drained = core.drained.clone().cancelled_owned();
            context.spawn(drained.into_actor(&actor).map(|(), _, context| context.terminate()));
            context.run(actor);
        };
        (listed, Box::new(start) as Start)
    })
}

pub(crate) struct Actors(Vec<Listed>);

impl Actors {
    /// The actors need the store, which needs their addresses. So they run only once the second value is called.
    pub(crate) fn prepare(registrations: Vec<Registration>) -> (Self, impl FnOnce(&Core, &Rc<Pipeline>)) {
        let (listed, starts): (Vec<Listed>, Vec<Start>) = registrations.into_iter().map(|register| register()).unzip();
        let start_all = move |core: &Core, pipeline: &Rc<Pipeline>| {
            let built_in = core.actors.duties().filter(|duty| matches!(duty, Duty::BuiltIn { .. }));
            let built_in = BTreeMap::from_iter(built_in.map(|duty| (duty.name(), duty.clone())));
            let ballot = core.settings.converge.then(|| Ballot::BuiltIn(built_in.into_values().collect()));
            let (candidacy, mut users) = (ballot.map(|ballot| Candidacy::start(core, ballot).0), BTreeMap::new());
            for (start, Listed { duty, kind, .. }) in starts.into_iter().zip(&core.actors.0) {
                let candidacy = match duty {
                    Duty::BuiltIn { is_able, .. } => candidacy.clone().filter(|_| *is_able),
                    Duty::Users(name) => {
                        let stand = || Candidacy::start(core, Ballot::Users(name.clone(), kind.clone())).0;
                        Some(users.entry(name).or_insert_with(stand).clone())
                    }
                    Duty::Always | Duty::Never => None,
                };
                start(core, pipeline, candidacy);
            }
        };
        (Self(listed), start_all)
    }

    fn typed<C: Controller>(&self) -> &Typed<C> {
        let listed = self.0.iter().find(|listed| listed.type_id == TypeId::of::<C>());
        listed.and_then(|listed| listed.typed.downcast_ref()).expect("the blueprint has every controller that is used")
    }

    pub(crate) fn send<C: Controller>(&self, command: Command) {
        self.typed::<C>().address.do_send(command);
    }

    pub(crate) fn duties(&self) -> impl Iterator<Item = &Duty> {
        self.0.iter().map(|listed| &listed.duty)
    }

    /// Whether this process leads the duty of that name.
    pub(crate) fn leads(&self, name: &str, snapshot: &Snapshot) -> bool {
        self.0.iter().filter(|listed| listed.duty.name() == name).any(|Listed { duty, board, .. }| {
            duty.leader(snapshot)
                .is_some_and(|(key, _)| board.term.lock().as_ref().is_some_and(|term| term.key == *key))
        })
    }

    pub(crate) fn statuses(&self) -> Vec<ControllerStatus> {
        self.0
            .iter()
            .filter(|listed| listed.duty != Duty::Never)
            .map(|listed| listed.board.status.lock().clone())
            .collect()
    }
}

impl Core {
    /// The controller of that type, with its family's local state.
    pub fn controller<C: Controller>(&self) -> &Arc<C> {
        &self.actors.typed::<C>().controller
    }

    /// Has a controller make a pass over everything, whether or not this process leads.
    pub async fn request<C: Controller>(&self, is_dry_run: bool) -> Result<C::Report> {
        let _permit = (!is_dry_run).then(|| self.admit()).transpose()?;
        // The actor's passes are shared between callers, so it could not fence one for this caller alone.
        if self.term().is_some() && !is_dry_run {
            return Ok(Box::pin(self.controller::<C>().run(self, Work::Requested)).await?.report);
        }
        let (reply, answer) = oneshot::channel();
        self.actors.typed::<C>().address.do_send(Request::<C> { is_dry_run, reply });
        answer.await.unwrap_or_else(|_| Err(self.dropped().with_unknown_outcome(!is_dry_run)))
    }
}
