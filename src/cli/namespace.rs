//! `--namespace`, which every command takes.

use std::cell::Cell;

use trimtab::describe::found;
use trimtab::{Client, Error, Interpreter, Value};
use trimtab_schemas::check::{checked_dotted_id, quoted};
use trimtab_schemas::{DEFAULT_NAMESPACE, ResourceKind};

use super::kind::Kind;
use super::output::complain;

/// The flag's value, and whether the command has had a use for it.
#[derive(Default)]
pub(super) struct Namespace {
    given: Option<String>,
    is_used: Cell<bool>,
}

impl Namespace {
    pub(super) fn new(given: Option<String>) -> trimtab::Result<Self> {
        given.iter().try_for_each(|given| checked_dotted_id("namespace", given).map(drop))?;
        Ok(Self { given, is_used: Cell::new(false) })
    }

    pub(super) fn is_given(&self) -> bool {
        self.given.is_some()
    }

    pub(super) fn get(&self) -> Option<&str> {
        self.is_used.set(true);
        self.given.as_deref()
    }

    pub(super) fn warn_if_unused(&self) {
        if let Some(given) =
            self.given.as_ref().filter(|given| *given != DEFAULT_NAMESPACE && !self.is_used.replace(true))
        {
            let which = "only fleets, game servers, groups, members, routes, rollouts and objects have one";
            complain("warning", &format!("the namespace {given} does nothing here; {which}"));
        }
    }

    fn must_be(&self, field: &str, written: &str) -> trimtab::Result<()> {
        match self.get().filter(|given| *given != written) {
            Some(given) => Err(Error::invalid(field, format!("is {}, and --namespace is {given}", quoted(written)))),
            None => Ok(()),
        }
    }

    /// Puts the flag's namespace before a name that has none. One that has must agree with the flag.
    pub(super) fn qualify(&self, name: &str) -> trimtab::Result<String> {
        match (self.get(), name.rsplit('/').nth(1)) {
            (Some(given), None) => Ok(format!("{given}/{name}")),
            (_, written) => written.map_or(Ok(()), |it| self.must_be("namespace", it)).map(|()| name.to_owned()),
        }
    }

    /// A fleet and a member are in a namespace, but their names are unique in the whole store. So a command on one of
    /// them is refused if the stored record is in another namespace than the flag's.
    pub(super) async fn must_hold(&self, client: &Client, kind: Kind, name: &str) -> trimtab::Result<()> {
        let stored = match kind {
            _ if self.given.is_none() => None,
            Kind::PROCESSES => {
                found(client.get_desired_lrp(name).await)?.and_then(|lrp| Some(lrp.game_server?.namespace))
            }
            Kind::Described(ResourceKind::Member) => {
                found(client.get_member(name).await)?.map(|member| member.namespace)
            }
            _ => None,
        };
        stored.map_or(Ok(()), |stored| self.must_be(&format!("the namespace of {name}"), &stored))
    }

    /// [`qualify`](Self::qualify) for a document, of a built-in `kind` or else an object.
    pub(super) fn fill_in(&self, kind: Option<ResourceKind>, mut document: Value) -> trimtab::Result<Value> {
        let (holder, field) = match kind {
            Some(ResourceKind::DesiredLrp) => ("/game_server", "game_server.namespace"),
            Some(kind) if kind.descriptor().ids.contains(&"namespace") || kind == ResourceKind::Member => {
                ("", "namespace")
            }
            None if document["kind"] != Interpreter::KIND => ("/metadata", "metadata.namespace"),
            _ => return Ok(document),
        };
        if let Some(fields) = document.pointer_mut(holder).and_then(Value::as_object_mut)
            && let Some(given) = self.get()
        {
            match fields.entry("namespace").or_insert(Value::Null) {
                Value::String(written) => self.must_be(field, written)?,
                absent @ Value::Null => *absent = given.into(),
                _ => {}
            }
        }
        Ok(document)
    }
}
