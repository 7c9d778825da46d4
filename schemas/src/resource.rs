//! Describes the built-in kinds that users write whole. Their routes, client calls, manifests and commands all come
//! from that description.

use schemars::JsonSchema;

use crate::check::Checks;
use crate::input::Input;
use crate::{ResourceKind, Result, Tag};

/// How one such kind is named and addressed.
#[derive(Debug)]
pub struct Descriptor {
    /// Its `kind` in a manifest, such as `PortRange`.
    pub name: &'static str,
    /// What messages call one, such as `port range`.
    pub noun: &'static str,
    /// Its collection under `/v1` and on the command line, such as `port-ranges`.
    pub plural: &'static str,
    /// What else the command line takes for it.
    pub aliases: &'static [&'static str],
    /// The fields that name a record, in the order of its path.
    pub ids: &'static [&'static str],
    /// Manifests are applied in this order, and deleted in reverse.
    pub rank: u8,
    /// Its records have versions, so writes can be conditional.
    pub is_tagged: bool,
}

impl Descriptor {
    /// Checks the ids of one record.
    pub fn check(&self, ids: &[&str]) -> Result<()> {
        let mut checks = Checks::default();
        for (field, id) in self.ids.iter().zip(ids) {
            if field.ends_with("_guid") {
                checks.id(field, id)
            } else {
                checks.dotted_id(field, id)
            };
        }
        checks.finish()
    }
}

/// A record that the API may give an `ETag`.
pub trait Tagged: serde::Serialize {
    /// None if its kind has no versions, or it was never stored.
    fn tag(&self) -> Option<Tag>;
}

impl Tagged for crate::Interpreter {
    fn tag(&self) -> Option<Tag> {
        self.tag
    }
}

impl Tagged for crate::Object {
    fn tag(&self) -> Option<Tag> {
        self.tag
    }
}

/// The type of a row in the table of resources.
pub trait Described: Input + Tagged + JsonSchema + Clone + PartialEq + Send + Sync + 'static {
    /// Its row.
    const KIND: ResourceKind;
    /// That row's descriptor.
    const IS: &'static Descriptor = Self::KIND.descriptor();

    /// The values of the descriptor's `ids`.
    fn ids(&self) -> Vec<&str>;

    /// The record without what a manifest should not repeat.
    fn as_given(&self) -> Self;

    /// The record with its kind.
    fn into_manifest(self) -> crate::Manifest;
}

/// The first token is a `$`, for the macros that this one declares.
macro_rules! resources {
    (@tag tagged $record:ident) => { $record.tag };
    (@tag untagged $record:ident) => { None };
    (@is_tagged tagged) => { true };
    (@is_tagged untagged) => { false };
    ($d:tt $(
        $type:ident = $plural:literal $noun:literal $aliases:tt, [$($id:ident),+], $rank:literal, $tags:ident, $given:expr;
    )+) => {
        /// The built-in kinds that users write whole.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum ResourceKind { $($type),+ }

        impl ResourceKind {
            /// Every one of them.
            pub const ALL: &[Self] = &[$(Self::$type),+];

            /// How it is named and addressed.
            pub const fn descriptor(self) -> &'static Descriptor {
                match self {
                    $(Self::$type => &Descriptor {
                        name: stringify!($type),
                        noun: $noun,
                        plural: $plural,
                        aliases: &$aliases,
                        ids: &[$(stringify!($id)),+],
                        rank: $rank,
                        is_tagged: resources!(@is_tagged $tags),
                    },)+
                }
            }
        }

        $(impl Tagged for $type {
            fn tag(&self) -> Option<Tag> {
                resources!(@tag $tags self)
            }
        })+

        $(impl Described for $type {
            const KIND: ResourceKind = ResourceKind::$type;

            fn ids(&self) -> Vec<&str> {
                vec![$(&self.$id),+]
            }

            fn as_given(&self) -> Self {
                ($given as fn(&Self) -> Self)(self)
            }

            fn into_manifest(self) -> Manifest {
                Manifest::$type(Box::new(self))
            }
        })+

        /// A record with its kind, as a manifest has it.
        #[derive(Clone, Debug, PartialEq, serde::Serialize)]
        #[serde(tag = "kind")]
        #[allow(missing_docs)]
        pub enum Manifest {
            $($type(Box<$type>),)+
            #[serde(untagged)]
            Interpreter(Box<Interpreter>),
            #[serde(untagged, serialize_with = "crate::manifest::document_alone")]
            Object(Box<Object>),
        }

        /// Evaluates an expression with `T` as the type of a [`ResourceKind`]. That must be in scope by its name.
        #[macro_export]
        macro_rules! with_type {
            ($d kind:expr, $d alias:ident => $d body:expr) => {
                match $d kind {
                    $($crate::ResourceKind::$type => {
                        type $d alias = $type;
                        $d body
                    })+
                }
            };
        }

        /// Matches a [`Manifest`]: by the arms in braces first, and then each described kind by one expression.
        #[macro_export]
        macro_rules! with_record {
            ($d manifest:expr, { $d ($d arms:tt)* } $d record:ident => $d body:expr) => {
                match $d manifest {
                    $d ($d arms)*
                    $(
                        #[allow(unreachable_patterns, reason = "an arm may take a described kind for itself")]
                        $crate::Manifest::$type($d record) => $d body,
                    )+
                }
            };
        }
    };
}
pub(crate) use resources;
