//! The kinds of record that a manifest may hold.

use serde::Serialize;
use serde_json::Value;
use trimtab::{
    DesiredLrp, Domain, Error, FieldError, GameServer, Group, Interpreter, Member, Object, PortRange, Rollout, Route,
};
use trimtab_schemas::check::cut;
use trimtab_schemas::input;

const KINDS: &str = "DesiredLrp, Domain, GameServer, Group, Member, PortRange, Rollout or Route";

/// A record with its kind, as a manifest has it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind")]
pub(in crate::cli) enum Record {
    DesiredLrp(Box<DesiredLrp>),
    Domain(Domain),
    GameServer(Box<GameServer>),
    Group(Group),
    Member(Member),
    PortRange(PortRange),
    Rollout(Box<Rollout>),
    Route(Box<Route>),
    #[serde(untagged)]
    Interpreter(Box<Interpreter>),
    #[serde(untagged, serialize_with = "document_alone")]
    Object(Box<Object>),
}

fn document_alone<S: serde::Serializer>(object: &Object, serializer: S) -> Result<S::Ok, S::Error> {
    object.document.serialize(serializer)
}

impl Record {
    pub(in crate::cli) fn kind(&self) -> &'static str {
        match self {
            Self::DesiredLrp(_) => "DesiredLrp",
            Self::Domain(_) => "Domain",
            Self::GameServer(_) => "GameServer",
            Self::Group(_) => "Group",
            Self::Member(_) => "Member",
            Self::PortRange(_) => "PortRange",
            Self::Rollout(_) => "Rollout",
            Self::Route(_) => "Route",
            Self::Interpreter(_) => "Interpreter",
            Self::Object(_) => "Object",
        }
    }

    pub(in crate::cli) fn name(&self) -> String {
        match self {
            Self::DesiredLrp(lrp) => lrp.process_guid.clone(),
            Self::Domain(domain) => domain.name.clone(),
            Self::GameServer(server) => server.to_string(),
            Self::Group(group) => format!("{}/{}", group.namespace, group.name),
            Self::Member(member) => member.uid.clone(),
            Self::PortRange(range) => range.name.clone(),
            Self::Rollout(rollout) => rollout.to_string(),
            Self::Route(route) => route.to_string(),
            Self::Interpreter(interpreter) => interpreter.name().to_owned(),
            Self::Object(object) => object.key.to_string(),
        }
    }

    /// What `trimtab cell` would refuse. The store accepts it, since another agent may not.
    pub(super) fn warnings(&self) -> Vec<FieldError> {
        if let Self::DesiredLrp(lrp) = self { trimtab::cell::command::faults(&lrp.actions) } else { Vec::new() }
    }

    /// Records are applied in this order, and deleted in reverse.
    ///
    /// Ranges, groups and interpreters come before what needs them, and processes before the objects that scale them.
    /// A rollout needs its routes, its processes and its judges. A fresh domain promises that all its processes are there.
    pub(in crate::cli) fn rank(&self) -> u8 {
        match self {
            Self::PortRange(_) | Self::Group(_) | Self::Interpreter(_) => 0,
            Self::Object(_) => 2,
            Self::Rollout(_) => 3,
            Self::Domain(_) => 4,
            _ => 1,
        }
    }

    pub(super) fn decode(mut value: Value) -> trimtab::Result<Self> {
        let Some(fields) = value.as_object_mut() else {
            return Err(Error::invalid("kind", "is required: a document is an object with a kind beside its fields"));
        };
        // As `get` prints an object.
        if !fields.contains_key("kind")
            && let Some(document) = fields.remove("document")
        {
            return Self::decode(document).map_err(|error| error.under("document"));
        }
        if fields.get("kind").is_some_and(|kind| kind == Interpreter::KIND) {
            fields.remove("tag");
            return Interpreter::from_document(value).map(Box::new).map(Self::Interpreter);
        }
        // A record of ours with a stray apiVersion gets the more useful complaint.
        let is_ours = fields
            .get("kind")
            .and_then(Value::as_str)
            .is_some_and(|kind| KINDS.split([',', ' ']).any(|ours| ours == kind));
        if fields.contains_key("apiVersion") && (fields.contains_key("metadata") || !is_ours) {
            return Object::new(value).map(Box::new).map(Self::Object);
        }
        let kind = fields.remove("kind").ok_or_else(|| Error::invalid("kind", format!("is required: {KINDS}")))?;
        match kind.as_str().unwrap_or_default() {
            "DesiredLrp" => input::decode(value).map(|mut lrp: DesiredLrp| {
                lrp.tag = None;
                Self::DesiredLrp(Box::new(lrp))
            }),
            "Domain" => input::decode(value).map(Self::Domain),
            "GameServer" => input::decode(value).map(Box::new).map(Self::GameServer),
            "Group" => input::decode(value).map(Self::Group),
            "Member" => input::decode(value).map(Self::Member),
            "PortRange" => input::decode(value).map(Self::PortRange),
            "Rollout" => input::decode(value).map(|rollout: Rollout| Self::Rollout(Box::new(rollout.as_given()))),
            "Route" => input::decode(value).map(Box::new).map(Self::Route),
            _ => Err(Error::invalid(
                "kind",
                format!("must be {KINDS}, or come with an apiVersion, not {}", cut(&kind.to_string(), 64)),
            )),
        }
    }
}
