//! The one error type of the library, the HTTP API and the client.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ActualLrp, is_default, named_enum};

/// A result whose error is Trimtab's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

named_enum! {
    /// What kind of failure an error is.
    ErrorCode {
        /// The input is bad. The error names each field at fault.
        Invalid = "Invalid",
        /// There is no such record.
        NotFound = "NotFound",
        /// The record to be created exists.
        AlreadyExists = "AlreadyExists",
        /// The stored record is not the one that the caller expected.
        Conflict = "Conflict",
        /// The record's state does not allow this transition. The error carries the record.
        Refused = "Refused",
        /// A stored value cannot be read. The error carries its key.
        Corrupt = "Corrupt",
        /// The store could not be reached in time, or is closed.
        Unavailable = "Unavailable",
        /// The history asked for is gone. List again.
        Compacted = "Compacted",
        /// Too many subscribers are catching up. Resume from the same cursor shortly.
        Lagged = "Lagged",
        /// Too many calls are waiting. Try again shortly.
        Overloaded = "Overloaded",
        /// The database is full. Reads still work, and on etcd so do removals.
        NoSpace = "NoSpace",
        /// The request has no token that the server knows.
        Unauthenticated = "Unauthenticated",
        /// The token's role does not allow this, or the server does not take requests from this origin or for this host.
        Forbidden = "Forbidden",
        /// A range of ports is empty, or starts at 0.
        InvalidRange = "InvalidRange",
        /// A request for ports makes no sense, whatever is free.
        InvalidRequest = "InvalidRequest",
        /// The ports asked for do not fit in what is free.
        RangeFull = "RangeFull",
        /// The owner already has other ports than those asked for.
        ShapeMismatch = "ShapeMismatch",
        /// A port has another owner.
        PortInUse = "PortInUse",
        /// No port range has that name.
        UnknownRange = "UnknownRange",
        /// No cell has registered under that id.
        UnknownCell = "UnknownCell",
        /// A game server has no container of that name.
        ContainerNotFound = "ContainerNotFound",
        /// A current read shows no game server that fits the request.
        NoServerAvailable = "NoServerAvailable",
        /// Other writers kept getting there first. Try again.
        Contention = "Contention",
        /// The request key holds no allocation of that server.
        StaleAllocation = "StaleAllocation",
        /// The cell is absent, tainted, of another stack, or short of memory or disk.
        NoRoom = "NoRoom",
        /// A member's uid or one of its names is empty or malformed, or it belongs to another unit.
        InvalidMember = "InvalidMember",
        /// A group's uid, names or minimums make no sense, or it would be too large.
        InvalidGroup = "InvalidGroup",
        /// That is no scheduling status.
        InvalidStatus = "InvalidStatus",
        /// There is no group of that name and uid.
        GroupNotFound = "GroupNotFound",
        /// The group has timed out, and takes no more members.
        UnitTimedOut = "UnitTimedOut",
        /// The binding would leave the group under one of its minimums.
        BelowMinimum = "BelowMinimum",
        /// The member has another place.
        AlreadyPlaced = "AlreadyPlaced",
        /// The member is bound, so there is nothing to forget.
        NotAssumed = "NotAssumed",
        /// The unit is Scheduled or has timed out, and stays so.
        AlreadyFinal = "AlreadyFinal",
        /// A script does not compile, or is too long. The error carries the line.
        ScriptSyntax = "ScriptSyntax",
        /// A script does not define the function that was to be called.
        ScriptMissingFunction = "ScriptMissingFunction",
        /// A script gives that function's name to something else.
        ScriptNotAFunction = "ScriptNotAFunction",
        /// A script raised an error. The error carries the line.
        ScriptFailed = "ScriptFailed",
        /// A script ran past its deadline.
        ScriptTimeout = "ScriptTimeout",
        /// A script went over its memory cap.
        ScriptOutOfMemory = "ScriptOutOfMemory",
        /// A script's result has the wrong shape. The error's field is the path within it.
        ScriptBadResult = "ScriptBadResult",
        /// Another interpreter has a script for that kind and operation.
        DuplicateScript = "DuplicateScript",
        /// The call needs a script that the object's kind does not have.
        NotConfigured = "NotConfigured",
        /// A rollout's services or processes are missing, malformed or the same.
        InvalidRollout = "InvalidRollout",
        /// A rollout names no route, a malformed one, or a router that is not set up.
        InvalidConfig = "InvalidConfig",
        /// A weight is out of bounds, or an extra destination repeats a service.
        InvalidWeight = "InvalidWeight",
        /// A header or mirror rule is malformed, or its name is not managed.
        InvalidRule = "InvalidRule",
        /// A route that the rollout names does not exist.
        RouteNotFound = "RouteNotFound",
        /// The route belongs to another rollout.
        RouteOwned = "RouteOwned",
        /// The route's primary backend is not the rollout's stable service.
        BackendMismatch = "BackendMismatch",
        /// The route would have more than three alternates.
        TooManyBackends = "TooManyBackends",
        /// The router cannot express the rule.
        Unsupported = "Unsupported",
        /// A fault in Trimtab, or a code that only a newer release knows.
        #[serde(other)]
        Internal = "Internal",
    }
}

#[doc(hidden)]
impl ErrorCode {
    /// The caller must change the input.
    pub fn is_bad_input(self) -> bool {
        use ErrorCode::*;
        matches!(self, Invalid | InvalidRange | InvalidRequest | UnknownRange | UnknownCell | ContainerNotFound)
            || matches!(self, InvalidMember | InvalidGroup | InvalidStatus | ScriptSyntax)
            || matches!(self, InvalidRollout | InvalidConfig | InvalidWeight | InvalidRule | Unsupported)
            || self.is_script_failure()
    }

    /// A script compiled, but gave no answer for this input.
    pub fn is_script_failure(self) -> bool {
        use ErrorCode::*;
        matches!(self, ScriptMissingFunction | ScriptNotAFunction | ScriptFailed | ScriptBadResult)
            || matches!(self, ScriptTimeout | ScriptOutOfMemory)
    }

    /// The input is sound, but what is stored does not allow it.
    pub fn is_conflict(self) -> bool {
        use ErrorCode::*;
        matches!(self, AlreadyExists | Conflict | Refused | RangeFull | ShapeMismatch | PortInUse)
            || matches!(self, NoServerAvailable | StaleAllocation | NoRoom | DuplicateScript | NotConfigured)
            || matches!(self, UnitTimedOut | BelowMinimum | AlreadyPlaced | NotAssumed | AlreadyFinal)
            || matches!(self, RouteOwned | BackendMismatch | TooManyBackends)
    }

    /// A record that the call names is not there.
    pub fn is_missing(self) -> bool {
        matches!(self, Self::NotFound | Self::GroupNotFound | Self::RouteNotFound)
    }
}

/// One bad field of an input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FieldError {
    /// The path to the field, such as `ports[0].container_port`.
    pub field: String,
    /// What is wrong with it.
    pub cause: String,
}

impl FieldError {
    /// Names a field and what is wrong with it.
    pub fn new(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { field: field.into(), cause: cause.into() }
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.cause)
    }
}

/// Why a call failed. Unless `outcome_unknown` is set, the failed write was not applied.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct Details {
    code: ErrorCode,
    /// What happened, in words.
    detail: String,
    /// The fields at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    fields: Vec<FieldError>,
    /// The key of the unreadable value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    /// The record that refused the transition.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "if_actual_lrp")]
    current: Option<ActualLrp>,
    /// The operation whose script failed, or else the function that was called.
    #[serde(default, skip_serializing_if = "is_default")]
    operation: Option<String>,
    /// The script's line, counting from 1.
    #[serde(default, skip_serializing_if = "is_default")]
    line: Option<u32>,
    /// The write may or may not have been applied.
    #[serde(default, skip_serializing_if = "is_default")]
    outcome_unknown: bool,
}

/// A later release may refuse with another kind of record, which must not make the whole error unreadable.
fn if_actual_lrp<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<ActualLrp>, D::Error> {
    serde_json::Value::deserialize(deserializer).map(|record| serde_json::from_value(record).ok())
}

impl Error {
    /// An error with a code and a message.
    pub fn new(code: ErrorCode, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        Self(Box::new(Details {
            code,
            detail,
            fields: Vec::new(),
            key: None,
            current: None,
            operation: None,
            line: None,
            outcome_unknown: false,
        }))
    }

    /// What kind of failure this is.
    pub fn code(&self) -> ErrorCode {
        self.0.code
    }

    /// What happened, in words.
    pub fn detail(&self) -> &str {
        &self.0.detail
    }

    /// The fields at fault, if the input is bad.
    pub fn fields(&self) -> &[FieldError] {
        &self.0.fields
    }

    /// The key of the unreadable value, for [`ErrorCode::Corrupt`].
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    /// The record that refused the transition, for [`ErrorCode::Refused`].
    pub fn current(&self) -> Option<&ActualLrp> {
        self.0.current.as_ref()
    }

    /// The operation whose script failed, or else the function that was called.
    pub fn operation(&self) -> Option<&str> {
        self.0.operation.as_deref()
    }

    /// The script's line, for [`ErrorCode::ScriptSyntax`] and [`ErrorCode::ScriptFailed`].
    pub fn line(&self) -> Option<u32> {
        self.0.line
    }

    /// Whether the write may have been applied, or may be yet. If not, it was not applied and never will be.
    pub fn outcome_unknown(&self) -> bool {
        self.0.outcome_unknown
    }
}

/// Constructors for Trimtab's own crates.
#[doc(hidden)]
impl Error {
    pub fn invalid(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::invalid_fields(vec![FieldError::new(field, cause)])
    }

    pub fn invalid_fields(fields: Vec<FieldError>) -> Self {
        let detail: Vec<String> = fields.iter().map(FieldError::to_string).collect();
        let mut error = Self::new(ErrorCode::Invalid, detail.join("; "));
        error.0.fields = fields;
        error
    }

    pub fn not_found(what: impl fmt::Display) -> Self {
        Self::new(ErrorCode::NotFound, format!("{what} does not exist"))
    }

    pub fn unavailable(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::Unavailable, detail)
    }

    pub fn corrupt(key: impl fmt::Display, cause: &str) -> Self {
        Self::new(ErrorCode::Corrupt, format!("the value at {key} is unreadable: {cause}")).with_key(key)
    }

    #[must_use]
    pub fn with_key(mut self, key: impl fmt::Display) -> Self {
        self.0.key = Some(key.to_string());
        self
    }

    pub fn refused(current: &ActualLrp, why: impl fmt::Display) -> Self {
        let mut error = Self::new(ErrorCode::Refused, format!("{}/{} {why}", current.process_guid, current.index));
        error.0.current = Some(current.clone());
        error
    }

    #[must_use]
    pub fn with_line(mut self, line: Option<u32>) -> Self {
        self.0.line = line;
        self
    }

    #[must_use]
    pub fn in_operation(mut self, operation: &str) -> Self {
        self.0.detail = format!("{operation}: {}", self.0.detail);
        self.0.operation = Some(operation.to_owned());
        self
    }

    /// Puts the fields at fault under `parent`.
    #[must_use]
    pub fn under(self, parent: &str) -> Self {
        let moved = self.fields().iter().map(|bad| FieldError::new(format!("{parent}.{}", bad.field), &bad.cause));
        Self::invalid_fields(moved.collect()).with_code(self.code())
    }

    #[must_use]
    pub fn with_code(mut self, code: ErrorCode) -> Self {
        self.0.code = code;
        self
    }

    /// For a step whose outcome does not matter, since the call that it is part of has not taken effect.
    #[must_use]
    pub fn with_known_outcome(mut self) -> Self {
        self.0.outcome_unknown = false;
        self
    }

    #[must_use]
    pub fn with_unknown_outcome(mut self, unknown: bool) -> Self {
        self.0.outcome_unknown |= unknown;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.detail)?;
        if self.0.outcome_unknown {
            f.write_str(" (the write may or may not have been applied)")?;
        }
        Ok(())
    }
}

/// Readable, because this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {self}", self.0.code)
    }
}

impl std::error::Error for Error {}
