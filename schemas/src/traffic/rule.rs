//! Header and mirror rules, in the shapes of Argo Rollouts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::hundred;
use super::pattern::Pattern;
use crate::check::{Checks, Validate, json_bytes, quoted};
use crate::{ErrorCode, is_default, setters};

/// A rule is copied to each of a rollout's routes, and they are all written at once.
const RULE_BYTES_MAX: usize = 2048;
/// What a prefix or regex for the method chooses among, since routers match methods only by name.
const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"];

/// A test of a text, in which case matters. Exactly one field is set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StringMatch {
    /// The text is this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exact: Option<String>,
    /// It starts with this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefix: Option<String>,
    /// All of it matches this. `\d`, `\s`, `\w` and `\b` know ASCII only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub regex: Option<String>,
}

impl StringMatch {
    /// Matches this text alone.
    pub fn exact(text: impl Into<String>) -> Self {
        Self { exact: Some(text.into()), prefix: None, regex: None }
    }

    /// Matches whatever starts with this.
    pub fn prefix(text: impl Into<String>) -> Self {
        Self { exact: None, prefix: Some(text.into()), regex: None }
    }

    /// Matches whatever the expression matches the whole of.
    pub fn regex(expression: impl Into<String>) -> Self {
        Self { exact: None, prefix: None, regex: Some(expression.into()) }
    }

    fn pattern(&self) -> Result<Pattern, String> {
        match (&self.exact, &self.prefix, &self.regex) {
            (Some(text), None, None) => Ok(Pattern::exact(text)),
            (None, Some(text), None) => Ok(Pattern::prefix(text)),
            (None, None, Some(expression)) => Pattern::whole(expression),
            _ => Err("must have exactly one of exact, prefix and regex".to_owned()),
        }
    }

    /// Whether `text` passes. Nothing passes a test that is not valid.
    pub fn matches(&self, text: &str) -> bool {
        self.pattern().is_ok_and(|pattern| pattern.matches(text))
    }

    /// The same test as a regex of Go's, in plain ASCII with no quote of any kind.
    #[doc(hidden)]
    pub fn to_go_regex(&self) -> Option<String> {
        self.pattern().and_then(|pattern| pattern.to_go()).ok()
    }

    /// The methods that pass.
    #[doc(hidden)]
    pub fn methods(&self) -> Vec<&str> {
        match &self.exact {
            Some(method) => vec![method],
            None => METHODS.iter().copied().filter(|method| self.matches(method)).collect(),
        }
    }

    fn check_as(&self, field: impl std::fmt::Display, checks: &mut Checks) {
        if let Err(cause) = self.pattern().and_then(|pattern| pattern.to_go()) {
            checks.fail(field, cause);
        }
    }
}

fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

fn check_header_name(field: &str, name: &str, checks: &mut Checks) {
    if !is_token(name) {
        checks.fail(field, format!("must name an HTTP header, which {} cannot", quoted(name)));
    }
    checks.require(!name.eq_ignore_ascii_case("host"), field, "must not be Host, which the route matches");
}

/// A test of one header. A header that is given several times passes if any of its values does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HeaderMatch {
    /// The header, in any case.
    pub header_name: String,
    /// The test of its value.
    pub header_value: StringMatch,
}

impl Validate for HeaderMatch {
    fn check(&self, checks: &mut Checks) {
        check_header_name("headerName", &self.header_name, checks);
        self.header_value.check_as("headerValue", checks);
    }
}

/// Sends the requests that match wholly to the canary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HeaderRule {
    /// One of the rollout's `managed_routes`.
    pub name: String,
    /// Any one suffices. Setting a rule that has none removes the rule of its name.
    #[serde(default, rename = "match")]
    pub matches: Vec<HeaderMatch>,
}

impl HeaderRule {
    /// A rule that matches nothing yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), matches: Vec::new() }
    }

    /// Also matches the requests whose header of this name passes.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: StringMatch) -> Self {
        self.matches.push(HeaderMatch { header_name: name.into(), header_value: value });
        self
    }
}

/// Tests that a request must all pass. With none, every request does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct MirrorMatch {
    /// Of the method. A prefix or regex chooses among the nine standard ones.
    #[serde(skip_serializing_if = "is_default")]
    pub method: Option<StringMatch>,
    /// Of the path, without the query.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<StringMatch>,
    /// Of headers, by their names in any case.
    #[serde(skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, StringMatch>,
}

impl MirrorMatch {
    setters! {
        /// Tests the method.
        method: StringMatch => Some(method);
        /// Tests the path.
        path: StringMatch => Some(path);
    }

    /// Tests a header.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: StringMatch) -> Self {
        self.headers.insert(name.into(), value);
        self
    }
}

impl Validate for MirrorMatch {
    fn check(&self, checks: &mut Checks) {
        if let Some(method) = &self.method {
            method.check_as("method", checks);
            let is_method = |name: &&str| is_token(name) && !name.contains(char::is_lowercase);
            let is_possible = method.pattern().is_err() || method.methods().iter().any(is_method);
            checks.require(is_possible, "method", "matches no method; they are in upper case, as GET is");
        }
        self.path.iter().for_each(|path| path.check_as("path", checks));
        for (name, value) in &self.headers {
            check_header_name("headers", name, checks);
            value.check_as(format_args!("headers[{}]", quoted(name)), checks);
        }
    }
}

/// Serves the requests that match by weight, and copies a share of them to the canary, whose replies are dropped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MirrorRule {
    /// One of the rollout's `managed_routes`.
    pub name: String,
    /// The share that is copied, 0 to 100.
    #[serde(default = "hundred")]
    pub percentage: i32,
    /// Any one suffices. Setting a rule that has none removes the rule of its name.
    #[serde(default, rename = "match")]
    pub matches: Vec<MirrorMatch>,
}

impl MirrorRule {
    /// A rule that matches nothing yet, and copies all that it matches.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), percentage: hundred(), matches: Vec::new() }
    }

    setters! {
        /// Copies this share.
        percentage: i32 => percentage;
    }

    /// Also matches the requests that pass these tests.
    #[must_use]
    pub fn matching(mut self, tests: MirrorMatch) -> Self {
        self.matches.push(tests);
        self
    }
}

/// A rule of either kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum RouteRule {
    /// A header rule.
    Header(HeaderRule),
    /// A mirror rule.
    Mirror(MirrorRule),
}

impl RouteRule {
    /// The rule's name.
    pub fn name(&self) -> &str {
        match self {
            Self::Header(HeaderRule { name, .. }) | Self::Mirror(MirrorRule { name, .. }) => name,
        }
    }

    #[doc(hidden)]
    pub fn is_removal(&self) -> bool {
        match self {
            Self::Header(rule) => rule.matches.is_empty(),
            Self::Mirror(rule) => rule.matches.is_empty(),
        }
    }

    /// Puts the rule in place of any of its name, and the list in the order of the `managed` names.
    #[doc(hidden)]
    pub fn set_in(&self, rules: &mut Vec<Self>, managed: &[String]) {
        rules.retain(|rule| rule.name() != self.name() && managed.iter().any(|name| name == rule.name()));
        rules.extend(Some(self.clone()).filter(|rule| !rule.is_removal()));
        rules.sort_by_key(|rule| managed.iter().position(|name| name == rule.name()));
    }

    pub(super) fn check_among(&self, managed: &[String], checks: &mut Checks) {
        checks.include(self).coded(ErrorCode::InvalidRule, |checks| {
            if managed.iter().any(|name| name == self.name()) {
                return checks;
            }
            checks.fail("name", format!("must be one of the rollout's managed_routes, not {}", quoted(self.name())))
        });
    }
}

impl Validate for RouteRule {
    fn check(&self, checks: &mut Checks) {
        checks.coded(ErrorCode::InvalidRule, |checks| match self {
            // Before anything is compiled.
            _ if json_bytes(self) > RULE_BYTES_MAX => checks.bytes("match", json_bytes(self), RULE_BYTES_MAX),
            Self::Header(rule) => checks.each("match", &rule.matches),
            Self::Mirror(rule) => checks.between("percentage", rule.percentage, 0..=100).each("match", &rule.matches),
        });
    }
}
