//! Chromium, driven through WebDriver. The benchmarks use this too.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::process::{Process, free_port};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Browser {
    http: reqwest::Client,
    session: String,
    _driver: Process,
}

impl Browser {
    pub async fn start() -> Self {
        let (port, mut profile) = (free_port(), String::new());
        let driver = Process::start_in(|folder| {
            profile = format!("--user-data-dir={}", folder.join("profile").display());
            let mut driver =
                Command::new(std::env::var_os("TRIMTAB_TEST_CHROMEDRIVER").unwrap_or("chromedriver".into()));
            driver.arg(format!("--port={port}")).env("TMPDIR", folder);
            driver
        });
        let http = reqwest::Client::builder().no_proxy().build().expect("a client");
        let (url, started) = (format!("http://127.0.0.1:{port}"), Instant::now());
        while http.get(format!("{url}/status")).send().await.is_err() {
            assert!(started.elapsed() < PATIENCE, "chromedriver did not start");
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        let mut browser = Self { http, session: format!("{url}/session"), _driver: driver };
        let flags = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--window-size=1400,1000",
            // It ends when its driver does, and reaches nothing but loopback.
            "--remote-debugging-pipe",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
            &profile,
        ];
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let opened = browser.send("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.session += &format!("/{}", opened["sessionId"].as_str().expect("a session"));
        browser
    }

    /// One WebDriver command, below the session's path.
    pub async fn send(&self, path: &str, body: Value) -> Value {
        let request = self.http.post(format!("{}{path}", self.session)).body(body.to_string());
        let response = request.send().await.expect("chromedriver");
        let status = response.status();
        let mut reply: Value = serde_json::from_slice(&response.bytes().await.expect("a reply")).expect("JSON");
        assert!(status.is_success(), "{path} {body}: {reply}");
        reply["value"].take()
    }

    pub async fn go(&self, url: &str) {
        self.send("/url", json!({"url": url})).await;
    }

    /// The value of a JavaScript expression, or of the promise that it gives.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.send("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Waits for an expression to be true.
    pub async fn until(&self, expression: &str) {
        let started = Instant::now();
        while self.evaluate(expression).await != true {
            if started.elapsed() > PATIENCE {
                let (text, log) = (self.evaluate("document.body.innerText.slice(0, 3000)").await, self.log().await);
                panic!("never true: {expression}\n{}\n{log:?}", text.as_str().unwrap_or_default());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// What the console has had since the last call.
    pub async fn log(&self) -> Vec<String> {
        let entries = self.send("/se/log", json!({"type": "browser"})).await;
        entries.as_array().into_iter().flatten().map(|entry| entry["message"].to_string()).collect()
    }
}
