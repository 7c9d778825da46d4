//! Reading logs, and for a cell, sending them.

use std::time::Duration;

use async_stream::try_stream;
use http_body_util::BodyExt;
use hyper::Method;
use tokio::time::{Instant, timeout};
use trimtab_engine::Backoff;
use trimtab_schemas::check::{Checks, root_cause};
use trimtab_schemas::{LogBatch, LogPosition};

use super::Client;
use super::transport::Repeat::Harmless;
use super::transport::{Request, is_about_the_server};
use super::watch::{RECONNECT_LIMIT, RECONNECTS, SILENCE_LIMIT};
use crate::{Error, ErrorCode, LogLine, LogQuery, LogStream, Result};

/// A stream that lasts this long has worked, so its next break gets the whole time to mend.
const STEADY_AFTER: Duration = Duration::from_secs(10);

impl Client {
    /// Reads the output of a process, a task, or one instance or game server, from every cell that has some. A stream
    /// that breaks resumes by itself on any server, and fails if none answers for two minutes.
    pub async fn read_logs(&self, name: &str, query: &LogQuery) -> Result<LogStream> {
        Checks::default().id("name", name).include(query).finish()?;
        let (transport, name, query) = (self.transport.clone(), name.to_owned(), query.clone());
        let request = move |query: &LogQuery| Request::get(&["logs", &name]).query(query);
        let (mut server, mut response) = transport.open(&request(&query)).await?;
        Ok(LogStream::new(try_stream! {
            // With a tail, asking again for the same could pass over what has been written since.
            let (mut position, mut has_caught_up) = (LogPosition::default(), query.tail.is_some());
            let (mut backoff, mut trouble_since): (Backoff, Option<Instant>) = (RECONNECTS, None);
            loop {
                let (mut unread, opened) = (Vec::new(), Instant::now());
                let mut error = loop {
                    let piece = match timeout(SILENCE_LIMIT, response.body_mut().frame()).await {
                        Ok(None) => return,
                        Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                        Ok(Some(Err(error))) => break Error::unavailable(format!("the log broke off: {}", root_cause(&error))),
                        Err(_) => break Error::unavailable("the log's server fell silent"),
                    };
                    unread.extend_from_slice(&piece);
                    let whole = unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
                    let rest = unread.split_off(whole);
                    for line in std::mem::replace(&mut unread, rest).split_inclusive(|byte| *byte == b'\n') {
                        if line == b"\n" {
                            has_caught_up = true;
                            position.end_backlog();
                        }
                        if let Some(line) = parse(line)?.filter(|line| position.advance(line)) {
                            yield line;
                        }
                    }
                };
                transport.leave(server);
                if opened.elapsed() > STEADY_AFTER {
                    (backoff, trouble_since) = (RECONNECTS, None);
                }
                let again = request(&position.resume(&query, has_caught_up && query.follow));
                let mut has_warned = false;
                (server, response) = loop {
                    let is_hopeless = trouble_since.get_or_insert_with(Instant::now).elapsed() > RECONNECT_LIMIT;
                    if is_hopeless || !is_about_the_server(&error) {
                        Err(error)?;
                    }
                    backoff.pause().await;
                    match transport.open(&again).await {
                        Ok(opened) => break opened,
                        Err(refusal) => error = refusal,
                    }
                    if is_about_the_server(&error) && !std::mem::replace(&mut has_warned, true) {
                        yield LogLine::warning(format!("{}; trying to resume the log", error.detail()));
                    }
                };
            }
        }))
    }
}

/// An empty line only shows that the server is there.
fn parse(line: &[u8]) -> Result<Option<LogLine>> {
    let garbled =
        |error| Error::new(ErrorCode::Internal, format!("the server sent a line that cannot be read: {error}"));
    (line != b"\n").then(|| serde_json::from_slice(line).map_err(garbled)).transpose()
}

#[cfg_attr(not(feature = "cell"), allow(dead_code))]
impl Client {
    /// A client for each of its servers alone, and one for `other` if its token may go there.
    pub(crate) fn each_server(&self, other: Option<&str>) -> Vec<Self> {
        self.transport.each_server(other).into_iter().map(|transport| Self { transport }).collect()
    }

    /// Says whether the reader had room for the batch. It is `NotFound` if that server has no such reader.
    pub(crate) async fn feed_logs(&self, cell_id: &str, feed: &str, batch: &LogBatch) -> Result<bool> {
        #[derive(serde::Deserialize)]
        struct Answer {
            taken: bool,
        }
        let request = Request::new(Harmless, Method::POST, &["log-feeds", cell_id, feed]).json(batch);
        Ok(self.call::<Answer>(request).await?.taken)
    }
}
