//! The HTTP API, the client and the live page.

mod access;
mod bounds;
mod http;
mod observability;
mod overload;
mod page;
