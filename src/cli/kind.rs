//! The kinds of record that commands take, and their names.

use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use trimtab_schemas::{Manifest, ResourceKind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// One that users write whole.
    Described(ResourceKind),
    ActualLrps,
    StopRequests,
    InstanceEnds,
    Homes,
    Cells,
    Routers,
    Allocations,
    PortHoldings,
    Units,
    Interpreters,
    Objects,
}

/// Each with its plural, and its names beside that and the singular.
const OTHERS: [(Kind, &str, &[&str]); 11] = [
    (Kind::ActualLrps, "actual-lrps", &["actual", "actuals", "instances"]),
    (Kind::StopRequests, "stop-requests", &["stops"]),
    (Kind::InstanceEnds, "instance-ends", &["ends"]),
    (Kind::Homes, "homes", &[]),
    (Kind::Cells, "cells", &[]),
    (Kind::Routers, "routers", &[]),
    (Kind::Allocations, "allocations", &[]),
    (Kind::PortHoldings, "port-holdings", &["holdings"]),
    (Kind::Units, "units", &[]),
    (Kind::Interpreters, "interpreters", &["ResourceInterpreterCustomization"]),
    (Kind::Objects, "objects", &[]),
];

impl Kind {
    pub(super) const PROCESSES: Self = Self::Described(ResourceKind::DesiredLrp);

    pub(super) fn of(record: &Manifest) -> Self {
        match record {
            Manifest::Interpreter(_) => Self::Interpreters,
            other => ResourceKind::of_manifest(other.kind()).map_or(Self::Objects, Self::Described),
        }
    }

    /// Every word that names a built-in kind.
    pub(super) fn words() -> impl Iterator<Item = String> {
        let values = Self::value_variants().iter().filter_map(Self::to_possible_value);
        values.flat_map(|value| Vec::from_iter(value.get_name_and_aliases().map(str::to_owned)))
    }

    /// Whether a record goes by `[NAMESPACE/]NAME`.
    pub(super) fn has_namespaced_names(self) -> bool {
        match self {
            Self::Described(kind) => kind.descriptor().ids.contains(&"namespace"),
            other => matches!(other, Self::Allocations | Self::Units),
        }
    }

    pub(super) fn has_namespaces(self) -> bool {
        self.has_namespaced_names() || matches!(self, Self::Described(ResourceKind::Member) | Self::Objects)
    }

    /// Release 0.1.0 took such a word, standing alone, for the name of a process.
    pub(super) fn may_name_a_process(self) -> bool {
        use ResourceKind::{Secret, Task};
        matches!(self, Self::Described(Secret | Task) | Self::InstanceEnds | Self::Homes | Self::Routers)
    }
}

impl ValueEnum for Kind {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Kind>> = LazyLock::new(|| {
            ResourceKind::ALL.iter().copied().map(Kind::Described).chain(OTHERS.map(|(kind, ..)| kind)).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (plural, aliases, in_manifests) = match self {
            Self::Described(kind) => {
                (kind.descriptor().plural, kind.descriptor().aliases, Some(kind.descriptor().name))
            }
            _ => OTHERS.iter().find(|(kind, ..)| kind == self).map(|(_, plural, aliases)| (*plural, *aliases, None))?,
        };
        Some(PossibleValue::new(plural).aliases(aliases).aliases(plural.strip_suffix('s')).aliases(in_manifests))
    }
}

/// Takes any word, since it may be a user's own kind, and offers the built-in ones to help and completion.
#[derive(Clone)]
pub(super) struct AnyKind;

impl TypedValueParser for AnyKind {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        word: &std::ffi::OsStr,
    ) -> Result<String, clap::Error> {
        StringValueParser::new().parse_ref(command, arg, word)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(Kind::value_variants().iter().filter_map(Kind::to_possible_value)))
    }
}
