//! Sorts etcd's errors by what they mean for the caller.

use etcd_client::Error;
use tonic::Code;
use trimtab_schemas::check::root_cause;
use trimtab_schemas::words::OLD_CERTIFICATE;

use crate::backend::Fault;

/// Whatever is not known to have been turned away counts as `Interrupted`: it may have been applied.
pub(super) fn classify(endpoint: &str, error: &Error) -> Fault {
    let at = |cause: &str| format!("etcd at {endpoint}: {cause}");
    match error {
        Error::GRpcStatus(status) => match std::error::Error::source(status) {
            Some(source) => Fault::Interrupted(at(&root_cause(source))),
            None => classify_reply(status.code(), status.message(), at(status.message())),
        },
        Error::LeaseKeepAliveError(cause) if cause == "lease not found" => Fault::LeaseGone,
        Error::InvalidArgs(_) | Error::InvalidUri(_) => Fault::Rejected(at(&error.to_string())),
        // Raised only while a channel is set up, as from a bad certificate file.
        Error::TransportError(source) if root_cause(source).contains("UnsupportedCertVersion") => {
            Fault::Rejected(at(&format!("the client certificate {OLD_CERTIFICATE}")))
        }
        Error::TransportError(source) => Fault::Rejected(at(&root_cause(source))),
        other => Fault::Interrupted(at(&other.to_string())),
    }
}

/// etcd gives one code several meanings, so the message decides.
pub(super) fn classify_reply(code: Code, message: &str, cause: String) -> Fault {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if says(&["database space exceeded"]) {
        Fault::NoSpace
    } else if says(&["requested lease not found"]) {
        Fault::LeaseGone
    } else if says(&["has been compacted", "is a future revision"]) {
        Fault::Compacted(0)
    } else if says(&["request is too large", "too many operations", "larger than max", "message length too large"]) {
        Fault::TooLarge(cause)
    } else if says(&["invalid auth token", "revision of auth store is old", "too many requests"]) {
        Fault::Unreachable(cause)
    } else if says(&["permission denied", "user name is empty"]) || code == Code::InvalidArgument {
        Fault::Rejected(cause)
    } else if says(&["authentication is not enabled"]) {
        Fault::Rejected(format!("{cause}, so leave out the user"))
    } else {
        Fault::Interrupted(cause)
    }
}
