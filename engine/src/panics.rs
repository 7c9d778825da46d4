//! Turns a panic into an error, so that it costs only the work that caused it.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures_util::FutureExt;
use trimtab_schemas::check::cut;
use trimtab_schemas::{Error, ErrorCode, Result};

fn error_of(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    Error::new(ErrorCode::Internal, format!("a panic: {}", cut(text.unwrap_or("it gave no message"), 512)))
}

pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(error_of)
}

pub async fn catch_async<T>(work: impl Future<Output = T>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(error_of)
}
