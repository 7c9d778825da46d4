//! The actor that takes one family's commands.

use std::rc::Rc;

use actix::{Actor, Addr, Context, Handler, Message, Supervised, Supervisor};

use super::command::Command;
use super::pipeline::Pipeline;

/// Runs a family's rules on the store's thread, in the order that their calls arrived.
///
/// It keeps no records: they are in the mirror, and guards make its decisions correct. So a panic
/// costs only the call that caused it. Its mailbox is bounded by admission, not by actix.
pub(crate) struct Owner {
    pipeline: Rc<Pipeline>,
}

/// One owner for each family.
pub(crate) struct Owners {
    pub(crate) lrps: Addr<Owner>,
    pub(crate) ports: Addr<Owner>,
    pub(crate) game_servers: Addr<Owner>,
    pub(crate) units: Addr<Owner>,
    pub(crate) objects: Addr<Owner>,
    pub(crate) traffic: Addr<Owner>,
}

impl Owners {
    pub(crate) fn start(pipeline: &Rc<Pipeline>) -> Self {
        let start = || {
            let pipeline = pipeline.clone();
            Supervisor::start(|_| Owner { pipeline })
        };
        Self {
            lrps: start(),
            ports: start(),
            game_servers: start(),
            units: start(),
            objects: start(),
            traffic: start(),
        }
    }
}

impl Actor for Owner {
    type Context = Context<Self>;
}

impl Supervised for Owner {}

impl Message for Command {
    type Result = ();
}

impl Handler<Command> for Owner {
    type Result = ();

    fn handle(&mut self, command: Command, _: &mut Context<Self>) {
        self.pipeline.accept(command);
    }
}
