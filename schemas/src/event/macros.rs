//! Generates `Change` and `EventKind` from the table of kinds, so that they cannot disagree.

macro_rules! changes {
    (@rows [$($done:tt)*] plain $noun:literal $type:ty: $created:ident = $created_text:literal,
        $changed:ident = $changed_text:literal, $removed:ident = $removed_text:literal; $($rest:tt)*
    ) => {
        changes! { @rows [
            $($done)*
            #[doc = concat!($noun, " was created.")]
            $created = $created_text {
                /// The new record.
                after: Arc<$type>,
            } => [Subject::of(after); 2];
            #[doc = concat!($noun, " was changed.")]
            $changed = $changed_text {
                /// The record as it was.
                before: Arc<$type>,
                /// The record as it is.
                after: Arc<$type>,
            } => [Subject::of(before), Subject::of(after)];
            #[doc = concat!($noun, " was removed.")]
            $removed = $removed_text {
                /// Its last value.
                before: Arc<$type>,
            } => [Subject::of(before); 2];
        ] $($rest)* }
    };
    (@rows [$($done:tt)*] $(#[$doc:meta])+ $variant:ident = $text:literal $fields:tt => $subjects:expr; $($rest:tt)*) => {
        changes! { @rows [$($done)* $(#[$doc])+ $variant = $text $fields => $subjects;] $($rest)* }
    };
    (@rows [$(
        $(#[$doc:meta])+ $variant:ident = $text:literal { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }
        => $subjects:expr;
    )+]) => {
        /// What an event says happened.
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(tag = "kind")]
        #[non_exhaustive]
        pub enum Change {
            $(
                $(#[$doc])+
                #[serde(rename = $text)]
                #[non_exhaustive]
                $variant { $($(#[$field_doc])* $field: $type,)* },
            )+
        }

        named_enum! {
            /// The kinds of event.
            EventKind { $($(#[$doc])+ $variant = $text,)+ }
        }

        impl Change {
            /// The kind of change.
            pub fn kind(&self) -> EventKind {
                match self {
                    $(Self::$variant { .. } => EventKind::$variant,)+
                }
            }

            /// Whom it concerns before and after; the same twice where the change has one side.
            #[allow(unused_variables, reason = "a row names only the fields that its filters need")]
            pub(crate) fn subjects(&self) -> [Subject<'_>; 2] {
                match self {
                    $(Self::$variant { $($field),* } => $subjects,)+
                }
            }
        }
    };
    ($($rows:tt)+) => {
        changes! { @rows [] $($rows)+ }
    };
}
pub(crate) use changes;
