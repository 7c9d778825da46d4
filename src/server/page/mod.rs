//! The live page's files. They hold no data, so they need no token; the page asks for one.

pub(super) mod data;

use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, LOCATION, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};

use super::call::Call;
use super::handlers::Reply;
use super::problem::Problem;
use super::response::{self, Body, Build};
use crate::Error;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 11] = [
    ("page.css", "text/css; charset=utf-8", include_str!("page.css")),
    ("icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("main.js", SCRIPT, include_str!("main.js")),
    ("api.js", SCRIPT, include_str!("api.js")),
    ("address.js", SCRIPT, include_str!("address.js")),
    ("detail.js", SCRIPT, include_str!("detail.js")),
    ("logs.js", SCRIPT, include_str!("logs.js")),
    ("dom.js", SCRIPT, include_str!("dom.js")),
    ("parts.js", SCRIPT, include_str!("parts.js")),
    ("sections.js", SCRIPT, include_str!("sections.js")),
    ("feed.js", SCRIPT, include_str!("feed.js")),
];

/// With trusted types and no policy, the browser refuses to turn any text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

fn reply(media_type: &'static str, text: &'static str) -> Reply {
    Ok(response::of(media_type, Body::Whole(text.into()))
        .with(CONTENT_SECURITY_POLICY, POLICY)
        .with(X_CONTENT_TYPE_OPTIONS, "nosniff")
        .with(REFERRER_POLICY, "no-referrer")
        .with(CACHE_CONTROL, "no-cache"))
}

pub(super) async fn index(_: Call) -> Reply {
    reply("text/html; charset=utf-8", include_str!("index.html"))
}

/// The page's links are relative, so that it works below a proxy's path. They count from `/ui`, with no slash.
pub(super) async fn redirect(_: Call) -> Reply {
    Ok(response::empty(StatusCode::TEMPORARY_REDIRECT).with(LOCATION, "../ui"))
}

pub(super) async fn file(call: Call) -> Reply {
    let found = FILES.iter().find(|(name, ..)| *name == call.segment("file"));
    let absent = || Problem::new(StatusCode::NOT_FOUND, Error::invalid("path", "is no file of the page"));
    found.ok_or_else(absent).and_then(|(_, media_type, text)| reply(media_type, text))
}
