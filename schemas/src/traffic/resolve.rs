//! Where a route sends a request.

use super::{MirrorMatch, Route, RouteBackend, RouteRule, StringMatch, hundred};

/// Where one request goes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resolution {
    /// One of these serves it, chosen by weight. None has weight 0; with none at all the answer is 503.
    pub backends: Vec<RouteBackend>,
    /// The service that may get a copy. Its weight is the chance of that, in percent.
    pub mirror: Option<RouteBackend>,
}

impl Route {
    /// Where a request for this route's host and path goes. `path` is without the query.
    pub fn resolve(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> Resolution {
        let has = |wanted: &str, test: &StringMatch| {
            headers.iter().any(|(name, value)| name.eq_ignore_ascii_case(wanted) && test.matches(value))
        };
        let passes = |block: &MirrorMatch| {
            block.method.iter().all(|test| test.methods().contains(&method))
                && block.path.iter().all(|test| test.matches(path))
                && block.headers.iter().all(|(name, test)| has(name, test))
        };
        let rule = self.rules.iter().find(|rule| match rule {
            RouteRule::Header(rule) => rule.matches.iter().any(|one| has(&one.header_name, &one.header_value)),
            RouteRule::Mirror(rule) => rule.matches.iter().any(passes),
        });
        let backends = self.backends().filter(|backend| backend.weight > 0).cloned().collect();
        match rule.zip(self.canary_service.as_ref()) {
            Some((RouteRule::Header(_), canary)) => {
                Resolution { backends: vec![RouteBackend::new(canary, hundred())], mirror: None }
            }
            Some((RouteRule::Mirror(rule), canary)) => {
                Resolution { backends, mirror: Some(RouteBackend::new(canary, rule.percentage)) }
            }
            None => Resolution { backends, mirror: None },
        }
    }
}
