//! The kinds of record that a manifest may hold.

use serde::Serialize;
use serde_json::Value;
use trimtab::{DesiredLrp, Domain, Error, GameServer, Group, Member, PortRange};
use trimtab_schemas::check::cut;
use trimtab_schemas::input;

const KINDS: &str = "DesiredLrp, Domain, GameServer, Group, Member or PortRange";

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
        }
    }

    /// Records are applied in this order, and deleted in reverse.
    ///
    /// Ranges and groups come before what names them. A fresh domain promises that all its processes are there.
    pub(in crate::cli) fn rank(&self) -> u8 {
        match self {
            Self::PortRange(_) | Self::Group(_) => 0,
            Self::Domain(_) => 2,
            _ => 1,
        }
    }

    pub(super) fn decode(mut value: Value) -> trimtab::Result<Self> {
        let Some(fields) = value.as_object_mut() else {
            return Err(Error::invalid("kind", "is required: a document is an object with a kind beside its fields"));
        };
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
            _ => Err(Error::invalid("kind", format!("must be {KINDS}, not {}", cut(&kind.to_string(), 64)))),
        }
    }
}
