//! The names of units.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::check::{Checks, Validate, quoted};
use crate::stored::Key;
use crate::{Error, ErrorCode, serde_as_text};

/// For groups and for lone members: the first part of a unit's name, and the last of its stored key.
const KINDS: [(bool, &str, &str); 2] = [(true, "PodGroupUnit", "group"), (false, "SinglePodUnit", "single")];

/// Names a unit: `PodGroupUnit/<namespace>/<group>` or `SinglePodUnit/<namespace>/<member>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnitKey {
    namespace: String,
    name: String,
    is_group: bool,
}

impl UnitKey {
    /// The unit of a group and its members.
    pub fn group(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into(), is_group: true }
    }

    /// The unit of a member that is in no group.
    pub fn single(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { is_group: false, ..Self::group(namespace, name) }
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The group's name, or the lone member's.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether this is a group's unit.
    pub fn is_group(&self) -> bool {
        self.is_group
    }

    fn kind(&self) -> (bool, &'static str, &'static str) {
        KINDS[usize::from(!self.is_group)]
    }

    #[doc(hidden)]
    pub fn stored(&self) -> Key {
        Key::Unit(self.namespace.as_str().into(), Arc::new((self.name.as_str().into(), self.kind().2.into())))
    }

    #[doc(hidden)]
    pub fn of_stored(key: &Key) -> Option<Self> {
        let Key::Unit(namespace, rest) = key else { return None };
        let (is_group, ..) = KINDS.into_iter().find(|(.., stored)| **stored == *rest.1)?;
        Some(Self { is_group, ..Self::group(&**namespace, &*rest.0) })
    }
}

impl Validate for UnitKey {
    fn check(&self, checks: &mut Checks) {
        checks.typed(if self.is_group { ErrorCode::InvalidGroup } else { ErrorCode::InvalidMember });
        checks.namespaced(&self.namespace, &self.name);
    }
}

impl fmt::Display for UnitKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.kind().1, self.namespace, self.name)
    }
}

impl FromStr for UnitKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts: Vec<&str> = text.splitn(3, '/').collect();
        match (KINDS.into_iter().find(|(_, kind, _)| *kind == parts[0]), &parts[1..]) {
            (Some((is_group, ..)), [namespace, name]) => {
                let key = Self { is_group, ..Self::group(*namespace, *name) };
                key.validate().map(|()| key)
            }
            _ => Err(Error::invalid(
                "key",
                format!("{} is not like PodGroupUnit/lab/render or SinglePodUnit/lab/solo", quoted(text)),
            )),
        }
    }
}

serde_as_text!(UnitKey, "`PodGroupUnit/<namespace>/<group>` or `SinglePodUnit/<namespace>/<member>`.");
