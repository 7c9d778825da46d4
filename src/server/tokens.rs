//! Who is calling: the token file, and its roles.

use std::collections::HashMap;

use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use trimtab::{Error, ErrorCode, Result};

const FIELD: &str = "token-file";

/// Which routes each may use is in the table of routes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Admin,
    Read,
    Cell,
    Allocator,
}

impl Role {
    pub(super) const ALL: &[Self] = &[Self::Admin, Self::Read, Self::Cell, Self::Allocator];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Read => "read",
            Self::Cell => "cell",
            Self::Allocator => "allocator",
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

/// Only digests are kept and compared, so the time that a look-up takes says nothing of any token.
pub struct Tokens(HashMap<[u8; SHA256_OUTPUT_LEN], Role>);

fn fingerprint(token: &[u8]) -> [u8; SHA256_OUTPUT_LEN] {
    digest(&SHA256, token).as_ref().try_into().expect("SHA-256 has one length")
}

impl Tokens {
    /// An error gives a line's number and never its text, since any word of it may be a token.
    pub fn parse(text: &str) -> Result<Self> {
        let mut tokens = HashMap::new();
        for (number, line) in (1..).zip(text.lines()) {
            let invalid = |cause: &str| Error::invalid(FIELD, format!("line {number}: {cause}"));
            let words = Vec::from_iter(line.split_whitespace().take_while(|word| !word.starts_with('#')));
            let (role, token) = match words[..] {
                [] => continue,
                [role, token] => (role, token),
                _ => return Err(invalid("must be a role and a token, with a space between")),
            };
            let Some(&role) = Role::ALL.iter().find(|known| known.name() == role) else {
                return Err(invalid(&format!("must start with one of {}", Role::names(Role::ALL))));
            };
            if !token.bytes().all(|byte| byte.is_ascii_graphic()) || token.starts_with(['"', '\'']) {
                return Err(invalid("a token must be printable ASCII, and not in quotes"));
            }
            if tokens.insert(fingerprint(token.as_bytes()), role).is_some_and(|earlier| earlier != role) {
                return Err(invalid("an earlier line gives this token another role"));
            }
        }
        if tokens.is_empty() { Err(Error::invalid(FIELD, "holds no token")) } else { Ok(Self(tokens)) }
    }

    /// The role of whoever sent this `Authorization` header.
    pub(super) fn role_of(&self, authorization: Option<&[u8]>) -> Result<Role> {
        let unauthenticated = |cause: &str| Error::new(ErrorCode::Unauthenticated, cause);
        let (_, token) = authorization
            .and_then(|header| header.split_at_checked("Bearer ".len()))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
            .ok_or_else(|| unauthenticated("this server needs a token, as `Authorization: Bearer` or TRIMTAB_TOKEN"))?;
        let role = self.0.get(&fingerprint(token.trim_ascii()));
        role.copied().ok_or_else(|| unauthenticated("this server does not know that token"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_have_comments_and_blank_lines() {
        let text = "# ours\n\nadmin k1\n\tread \t k#2  # dashboards\ncell k3\ncell k3\nallocator k4=";
        let tokens = Tokens::parse(text).unwrap();
        let role = |header: &str| tokens.role_of(Some(header.as_bytes())).ok();
        let known = ["Bearer k1", "bearer  k#2 ", "BEARER k3", "Bearer k4="].map(|header| role(header).unwrap());
        assert_eq!(known, Role::ALL);
        for header in ["", "k1", "Bearer", "Bearer ", "Bearer k", "Bearer k11", "Bearer K1", "Basic k1", "Bearer ours"]
        {
            assert_eq!(role(header), None, "{header}");
        }
    }

    #[test]
    fn a_bad_line_is_named_and_never_shown() {
        for (text, says) in [
            ("secret admin", "line 1: must start with one of admin, read, cell, allocator"),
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
