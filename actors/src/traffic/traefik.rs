//! The store's routes as the configuration of Traefik's HTTP provider.
//!
//! Traefik reads a rule as a Go expression, so every text in one is a [`literal`]. Names join ids with `~`, which no
//! id holds.

use std::collections::{HashMap, HashSet};
use std::net::Ipv6Addr;

use serde_json::{Map, Value, json};
use trimtab_engine::Snapshot;
use trimtab_schemas::stored::Key;
use trimtab_schemas::{
    ActualLrp, DesiredLrp, Exposure, MirrorMatch, Rollout, Route, RouteRule, ScaledBy, StringMatch, is_host_name,
};

use super::endpoints::serving;

/// More than twice what a route has of rules, so that a longer path always goes before a shorter one's rules.
const PRIORITIES_PER_ROUTE: usize = 64;
/// Traefik holds a mirrored request's body in memory. A larger one is served, and not copied.
const MIRRORED_BODY_BYTES_MAX: usize = 1024 * 1024;
/// Has no servers, so it answers 503.
const NOWHERE: &str = "nowhere";
/// Traefik tries another endpoint only if nothing of the request has been sent, as when a connection is refused.
const RETRY: &str = "retry";
const REDIRECT: &str = "redirect";
/// Traefik sets this header itself, unless a proxy that it trusts has.
const IS_HTTPS: &str = r#"HeaderRegexp("X-Forwarded-Proto", "^(https|wss)$")"#;
/// A refusal comes at once, and the next attempt may meet a dead endpoint again.
const ATTEMPTS: u32 = 8;

pub(super) fn document(snapshot: &Snapshot) -> Value {
    let mut document = Document { snapshot, routers: Map::new(), services: Map::new(), has_endpoints: HashMap::new() };
    let mut taken = HashSet::new();
    for route in snapshot.all::<Route>() {
        if let Some(exposure) = route.exposure()
            && taken.insert(route.address())
        {
            document.add(route, exposure);
        }
    }
    // Traefik refuses an empty section.
    if document.routers.is_empty() {
        return json!({});
    }
    let mut middlewares = Map::from_iter([(RETRY.to_owned(), json!({"retry": {"attempts": ATTEMPTS}}))]);
    if document.routers.keys().any(|name| name.starts_with(REDIRECT)) {
        middlewares.insert(REDIRECT.to_owned(), json!({"redirectScheme": {"scheme": "https"}}));
    }
    let sections = [("routers", document.routers), ("services", document.services), ("middlewares", middlewares)];
    Value::from_iter([("http", Value::from_iter(sections))])
}

struct Document<'a> {
    snapshot: &'a Snapshot,
    routers: Map<String, Value>,
    services: Map<String, Value>,
    /// By the name of each process's service so far.
    has_endpoints: HashMap<String, bool>,
}

impl Document<'_> {
    fn add(&mut self, route: &Route, exposure: Exposure) {
        let name = format!("{}~{}", route.namespace, route.name);
        let weighted = self.weighted(route, &name);
        let mut routers = vec![(format!("route~{name}"), String::new(), weighted.clone())];
        // From the last in precedence, as each outranks the one before.
        for (rule, canary) in route.rules.iter().rev().filter_map(|rule| Some((rule, route.canary_service.as_ref()?))) {
            let (Some(condition), canary) = (condition(rule), self.process(route, canary)) else { continue };
            let name = format!("rule~{name}~{}", rule.name());
            let service = match rule {
                RouteRule::Mirror(rule) => {
                    let mirrors = [json!({"name": canary, "percent": rule.percentage})];
                    let mirroring =
                        json!({"service": weighted, "mirrors": mirrors, "maxBodySize": MIRRORED_BODY_BYTES_MAX});
                    self.services.insert(name.clone(), json!({"mirroring": mirroring}));
                    name.clone()
                }
                _ => canary,
            };
            routers.push((name, format!(" && {condition}"), service));
        }
        let (host, path) = (route.address().0, below_path(route));
        let (exact, lowest) =
            (format!("Host({}){path}", literal(&host)), (route.base_path().len() + 1) * PRIORITIES_PER_ROUTE);
        let router = |rule: String, service: &str, rank: usize, middleware: &str| json!({"rule": rule, "service": service, "priority": lowest + rank, "middlewares": [middleware]});
        let has_twins = exposure != Exposure::Plain;
        let is_closed = matches!(exposure, Exposure::HttpsOnly | Exposure::Redirect);
        let scheme = if is_closed { format!(" && {IS_HTTPS}") } else { String::new() };
        for (rank, (name, condition, service)) in routers.into_iter().enumerate() {
            let rank = if has_twins { 2 * rank + 1 } else { rank };
            // Any `tls` on a router, even an empty one, takes the place of its entry point's options and resolver. So
            // the router that counts has none. An entry point with no TLS settings needs a twin that has, and that one
            // matches its host by a pattern, since Traefik would apply its default options to a host that it names.
            if has_twins {
                let pattern = literal(&format!(r"^{}\.?$", host.replace('.', r"\.")));
                let mut twin = router(format!("HostRegexp({pattern}){path}{condition}"), &service, rank - 1, RETRY);
                twin["tls"] = json!({});
                self.routers.insert(format!("tls~{name}"), twin);
            }
            self.routers.insert(name, router(format!("{exact}{scheme}{condition}"), &service, rank, RETRY));
        }
        if exposure == Exposure::Redirect {
            let redirect = router(format!("{exact} && !{IS_HTTPS}"), &weighted, 1, REDIRECT);
            self.routers.insert(format!("{REDIRECT}~{name}"), redirect);
        }
    }

    /// Backends with no endpoints are left out, so that their share goes to the others and does not fail.
    fn weighted(&mut self, route: &Route, name: &str) -> String {
        let mut shares = Map::new();
        for backend in route.backends().filter(|backend| backend.weight > 0) {
            let process = self.process(route, &backend.name);
            if self.has_endpoints[&process] {
                let earlier = shares.get(&process).and_then(Value::as_i64).unwrap_or(0);
                shares.insert(process, (earlier + i64::from(backend.weight)).into());
            }
        }
        if shares.is_empty() {
            self.services.insert(NOWHERE.to_owned(), balancer(Vec::new()));
            return NOWHERE.to_owned();
        }
        let shares: Vec<Value> =
            shares.into_iter().map(|(name, weight)| json!({"name": name, "weight": weight})).collect();
        let name = format!("route~{name}");
        self.services.insert(name.clone(), json!({"weighted": {"services": shares}}));
        name
    }

    /// Adds the endpoints of what `service` stands for, once for all routes, and gives their name.
    fn process(&mut self, route: &Route, service: &str) -> String {
        let (guid, port) = (route.process_of(service), route.target_port());
        let name = port.map_or_else(|| format!("process~{guid}"), |port| format!("process~{guid}~{port}"));
        if !self.has_endpoints.contains_key(&name) {
            let (id, kept) = (guid.into(), kept(self.snapshot, guid).unwrap_or(u32::MAX));
            let instances = serving(self.snapshot, &id).take_while(|instance| instance.index < kept);
            let urls: Vec<String> = instances.filter_map(|instance| url(route, &instance)).collect();
            self.has_endpoints.insert(name.clone(), !urls.is_empty());
            self.services.insert(name.clone(), balancer(urls));
        }
        name
    }
}

/// How many instances a rollout keeps of a process. The rest must have left the router by the time they are stopped.
fn kept(snapshot: &Snapshot, guid: &str) -> Option<u32> {
    let process = snapshot.read::<DesiredLrp>(&Key::Desired(guid.into())).ok()??;
    let owner = process.scaler.as_ref().filter(|_| process.scaled_by == Some(ScaledBy::Rollout))?;
    let rollout = snapshot.get::<Rollout>(&Rollout::key_of(owner)?).ok()??;
    Some(rollout.status.sizes.get(guid)?.instances)
}

fn balancer(urls: Vec<String>) -> Value {
    let mut service = json!({"loadBalancer": {"passHostHeader": true}});
    if !urls.is_empty() {
        service["loadBalancer"]["servers"] = urls.into_iter().map(|url| json!({"url": url})).collect();
    }
    service
}

/// A cell may report any text as its host. One that is no address gives no endpoint.
fn url(route: &Route, instance: &ActualLrp) -> Option<String> {
    let (host, port) = route.endpoint_of(instance)?;
    match host.parse::<Ipv6Addr>() {
        Ok(address) => Some(format!("http://[{address}]:{port}")),
        Err(_) => is_host_name(host).then(|| format!("http://{host}:{port}")),
    }
}

/// A string of Go's that holds exactly `text`, in printable ASCII.
fn literal(text: &str) -> String {
    let spell = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

/// The end of a rule that keeps it to the route's path.
fn below_path(route: &Route) -> String {
    match route.base_path() {
        "" => String::new(),
        path => format!(" && (Path({}) || PathPrefix({}))", literal(path), literal(&format!("{path}/"))),
    }
}

/// None if there are no parts, or one cannot be said.
fn join(parts: impl Iterator<Item = Option<String>>, operator: &str) -> Option<String> {
    let parts = parts.collect::<Option<Vec<String>>>().filter(|parts| !parts.is_empty())?;
    Some(format!("({})", parts.join(operator)))
}

fn header(name: &str, test: &StringMatch) -> Option<String> {
    Some(format!("HeaderRegexp({}, {})", literal(name), literal(&test.to_go_regex()?)))
}

fn block(tests: &MirrorMatch) -> Option<String> {
    let named = |name: &str| Some(format!("Method({})", literal(name)));
    let method = tests.method.iter().map(|test| join(test.methods().into_iter().map(named), " || "));
    let path = tests.path.as_ref().map_or(Some("^".to_owned()), StringMatch::to_go_regex);
    let path = path.map(|regex| format!("PathRegexp({})", literal(&regex)));
    join(method.chain([path]).chain(tests.headers.iter().map(|(name, test)| header(name, test))), " && ")
}

fn condition(rule: &RouteRule) -> Option<String> {
    match rule {
        RouteRule::Header(rule) => {
            join(rule.matches.iter().map(|one| header(&one.header_name, &one.header_value)), " || ")
        }
        RouteRule::Mirror(rule) => join(rule.matches.iter().map(block), " || "),
        _ => None,
    }
}
