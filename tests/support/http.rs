//! Plain HTTP requests to a daemon.

use reqwest::header::HeaderMap;
use serde_json::Value;

use super::daemon::Daemon;

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Answer {
    /// The status, the code, and the fields at fault.
    #[track_caller]
    pub fn problem(&self) -> String {
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(self.body["status"], self.status);
        let fields = self.body["fields"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|bad| format!(" {}", bad["field"].as_str().unwrap()));
        format!("{} {}{}", self.status, self.body["code"].as_str().unwrap(), fields.collect::<String>())
    }
}

pub async fn open(daemon: &Daemon, line: &str, headers: &[(&str, &str)], body: String) -> reqwest::Response {
    let (method, path) = line.split_once(' ').unwrap();
    let request = reqwest::Client::builder()
        .no_proxy()
        .build()
        .unwrap()
        .request(method.parse().unwrap(), format!("{}{path}", daemon.url));
    headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, *value))
        .body(body)
        .send()
        .await
        .unwrap()
}

pub async fn send_with(daemon: &Daemon, line: &str, headers: &[(&str, &str)], body: impl ToString) -> Answer {
    let response = open(daemon, line, headers, body.to_string()).await;
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Answer { status, headers, body: serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default() }
}

pub async fn send(daemon: &Daemon, line: &str, body: impl ToString) -> Answer {
    send_with(daemon, line, &[], body).await
}
