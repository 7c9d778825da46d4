//! The rollout `shop/cart` and its route `front`.

use trimtab::{HeaderRule, MirrorMatch, MirrorRule, Rollout, Route, RouteBackend, StringMatch};

pub fn cart() -> Rollout {
    Rollout::new("shop", "cart", "cart-old", "cart-new").routes(["front"]).managed_routes(["qa", "shadow"])
}

pub fn front() -> Route {
    Route::new("shop", "front", "shop.example", "cart-old")
}

pub fn qa() -> HeaderRule {
    HeaderRule::new("qa").header("X-Team", StringMatch::exact("blue")).header("X-Build", StringMatch::prefix("rc"))
}

pub fn shadow() -> MirrorRule {
    let items = MirrorMatch::default().method(StringMatch::exact("GET")).path(StringMatch::prefix("/items"));
    MirrorRule::new("shadow").percentage(25).matching(items)
}

/// Like `cart-old 85, cart-new 15`.
pub fn listed<'a>(backends: impl IntoIterator<Item = &'a RouteBackend>) -> String {
    backends.into_iter().map(|backend| format!("{} {}", backend.name, backend.weight)).collect::<Vec<_>>().join(", ")
}

/// Like `cart-old 85, cart-new 15 +qa`.
pub fn shown(route: &Route) -> String {
    route.rules.iter().fold(listed(route.backends()), |text, rule| format!("{text} +{}", rule.name()))
}
