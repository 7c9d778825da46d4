//! Who is calling: the token file, and its roles.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use subtle::ConstantTimeEq;
use trimtab_schemas::check::is_id;
use trimtab_schemas::stored::Collection;

use crate::{Error, ErrorCode, Result};

const FIELD: &str = "token-file";

/// Which routes each may use is in the table of routes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Admin,
    Read,
    Cell,
    Allocator,
    Router,
    Deploy,
    Logs,
}

impl Role {
    const ALL: &[Self] =
        &[Self::Admin, Self::Read, Self::Cell, Self::Allocator, Self::Router, Self::Deploy, Self::Logs];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Read => "read",
            Self::Cell => "cell",
            Self::Allocator => "allocator",
            Self::Router => "router",
            Self::Deploy => "deploy",
            Self::Logs => "logs",
        }
    }

    /// The collections whose events it does not get.
    pub(super) fn hidden(self) -> &'static [Collection] {
        match self {
            Self::Admin => &[],
            Self::Deploy => &[Collection::LogRequest],
            Self::Cell => &[Collection::Secret],
            _ => &[Collection::Secret, Collection::LogRequest],
        }
    }

    fn names(roles: &[Self]) -> String {
        Vec::from_iter(roles.iter().map(|role| role.name())).join(", ")
    }

    pub(super) fn must_be_among(self, allowed: &[Self]) -> Result<()> {
        let cause = || format!("this token's role is {}, and this call is for: {}", self.name(), Self::names(allowed));
        allowed.contains(&self).then_some(()).ok_or_else(|| Error::new(ErrorCode::Forbidden, cause()))
    }
}

/// What a token stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Caller {
    pub(super) role: Role,
    /// Set for a cell, which may act only as itself.
    pub(super) cell_id: Option<Arc<str>>,
    /// What the log calls its token.
    pub(super) name: Option<Arc<str>>,
}

impl Caller {
    /// Everyone, where there are no tokens.
    pub(super) const ADMIN: Self = Self { role: Role::Admin, cell_id: None, name: None };

    /// Whether the two may do the same.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.role, &self.cell_id) == (other.role, &other.cell_id)
    }

    fn parse(word: &str) -> Result<Self, &'static str> {
        let (name, cell_id) = word.split_once(':').map_or((word, None), |(name, id)| (name, Some(id)));
        match (Role::ALL.iter().find(|known| known.name() == name), cell_id) {
            (Some(Role::Cell), None) => Err("a cell's token must name its cell, as in cell:ash"),
            (Some(Role::Cell), Some(id)) if !is_id(id, true) => Err("what follows cell: must be a cell's id"),
            (Some(&role @ Role::Cell), _) | (Some(&role), None) => {
                Ok(Self { role, cell_id: cell_id.map(Arc::from), name: None })
            }
            _ => Err("must start with one of admin, deploy, logs, read, allocator, router or cell:ID"),
        }
    }
}

/// Only digests are kept, and they are compared in constant time, so a look-up's time says nothing of any token.
#[derive(Eq)]
struct Fingerprint([u8; SHA256_OUTPUT_LEN]);

impl Fingerprint {
    fn of(token: &[u8]) -> Self {
        Self(digest(&SHA256, token).as_ref().try_into().expect("SHA-256 has one length"))
    }
}

impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Hash for Fingerprint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

/// The callers of a token file.
pub struct Tokens(HashMap<Fingerprint, Caller>);

impl Tokens {
    /// An error gives a line's number and never its text, since any word of it may be a token.
    pub fn parse(text: &str) -> Result<Self> {
        let mut tokens = HashMap::new();
        for (number, line) in (1..).zip(text.lines()) {
            let invalid = |cause: &str| Error::invalid(FIELD, format!("line {number}: {cause}"));
            let words = Vec::from_iter(line.split_whitespace().take_while(|word| !word.starts_with('#')));
            let (role, token, name) = match words[..] {
                [] => continue,
                [role, token] => (role, token, None),
                [role, token, last] if let Some(name) = last.strip_prefix("name=") => (role, token, Some(name)),
                _ => {
                    return Err(invalid(
                        "must be a role and a token, with a space between, and then perhaps name=NAME",
                    ));
                }
            };
            if name.is_some_and(|name| !is_id(name, true)) {
                return Err(invalid("a name must be ASCII letters, digits, '_', '-' or '.'"));
            }
            let caller = Caller { name: name.map(Arc::from), ..Caller::parse(role).map_err(invalid)? };
            if !token.bytes().all(|byte| byte.is_ascii_graphic()) || token.starts_with(['"', '\'']) {
                return Err(invalid("a token must be printable ASCII, and not in quotes"));
            }
            if tokens
                .insert(Fingerprint::of(token.as_bytes()), caller.clone())
                .is_some_and(|earlier| !earlier.is_like(&caller))
            {
                return Err(invalid("an earlier line gives this token another role or cell"));
            }
        }
        if tokens.is_empty() { Err(Error::invalid(FIELD, "holds no token")) } else { Ok(Self(tokens)) }
    }

    /// Whoever sent this `Authorization` header.
    pub(super) fn caller(&self, authorization: Option<&[u8]>) -> Result<Caller> {
        let unauthenticated = |cause: &str| Error::new(ErrorCode::Unauthenticated, cause);
        let (_, token) = authorization
            .and_then(|header| header.split_at_checked("Bearer ".len()))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
            .ok_or_else(|| unauthenticated("this server needs a token, as `Authorization: Bearer` or TRIMTAB_TOKEN"))?;
        let caller = self.0.get(&Fingerprint::of(token.trim_ascii()));
        caller.cloned().ok_or_else(|| unauthenticated("this server does not know that token"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_have_comments_and_blank_lines() {
        let text = "# ours\n\nadmin k1\n\tread \t k#2  # dashboards\ncell:ash k3\ncell:ash k3\nallocator k4=\nrouter k5\ndeploy k6 name=ci\nlogs k7";
        let tokens = Tokens::parse(text).unwrap();
        let role = |header: &str| tokens.caller(Some(header.as_bytes())).ok().map(|caller| caller.role);
        let known = ["Bearer k1", "bearer  k#2 ", "BEARER k3", "Bearer k4=", "Bearer k5", "Bearer k6", "Bearer k7"]
            .map(|header| role(header).unwrap());
        assert_eq!(known, Role::ALL);
        for header in ["", "k1", "Bearer", "Bearer ", "Bearer k", "Bearer k11", "Bearer K1", "Basic k1", "Bearer ours"]
        {
            assert_eq!(role(header), None, "{header}");
        }
    }

    #[test]
    fn a_bad_line_is_named_and_never_shown() {
        for (text, says) in [
            ("secret admin", "line 1: must start with one of admin, deploy, logs, read, allocator, router or cell:ID"),
            ("admin:ash secret", "line 1: must start with one of"),
            ("cell secret", "line 1: a cell's token must name its cell"),
            ("cell: secret", "line 1: what follows cell: must be a cell's id"),
            ("cell:ash secret\ncell:birch secret", "line 2: an earlier line gives this token another role or cell"),
            ("\r\nadmin,secret", "line 2: must be a role and a token"),
            ("admin secret more", "line 1: must be a role and a token"),
            ("admin #secret", "line 1: must be a role and a token"),
            ("admin \"secret\"", "line 1: a token must be printable ASCII, and not in quotes"),
            ("admin secreté", "line 1: a token must be printable ASCII"),
            ("read secret\nadmin secret", "line 2: an earlier line gives this token another role"),
            ("# admin secret\n", "holds no token"),
        ] {
            let error = Tokens::parse(text).err().unwrap().to_string();
            assert!(error.contains(says) && !error.contains("secret"), "{error}");
        }
    }
}
