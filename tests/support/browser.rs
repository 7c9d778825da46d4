//! Chromium, driven through WebDriver. The benchmarks use this too.

use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::process::{Process, free_port};

const PATIENCE: Duration = Duration::from_secs(60);
/// Chromium drops the connections that it is making whenever the machine gains or loses an address, as it does with each
/// container that another test starts. No flag turns that off.
const DISTURBED: &str = "ERR_NETWORK_CHANGED";

pub struct Browser {
    http: reqwest::Client,
    session: String,
    /// What the console has had, but for disturbances.
    console: Mutex<Vec<String>>,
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
        let mut browser = Self { http, session: format!("{url}/session"), console: Mutex::default(), _driver: driver };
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

    async fn try_send(&self, path: &str, body: &Value) -> Result<Value, String> {
        let request = self.http.post(format!("{}{path}", self.session)).body(body.to_string());
        let response = request.send().await.expect("chromedriver");
        let status = response.status();
        let mut reply: Value = serde_json::from_slice(&response.bytes().await.expect("a reply")).expect("JSON");
        if status.is_success() { Ok(reply["value"].take()) } else { Err(format!("{path} {body}: {reply}")) }
    }

    /// One WebDriver command, below the session's path.
    pub async fn send(&self, path: &str, body: Value) -> Value {
        self.try_send(path, &body).await.expect("a command's answer")
    }

    /// Loads a page afresh, and again if that was disturbed. The page repeats its own later requests.
    pub async fn go(&self, url: &str) {
        loop {
            self.send("/url", json!({"url": "about:blank"})).await;
            let failure = self.try_send("/url", &json!({"url": url})).await.err();
            if !self.read_console().await && failure.as_ref().is_none_or(|cause| !cause.contains(DISTURBED)) {
                return assert_eq!(failure, None);
            }
        }
    }

    /// Says whether there was a disturbance.
    async fn read_console(&self) -> bool {
        let entries = self.send("/se/log", json!({"type": "browser"})).await;
        let messages = entries.as_array().into_iter().flatten().map(|entry| entry["message"].to_string());
        let (disturbances, others): (Vec<_>, Vec<_>) = messages.partition(|message| message.contains(DISTURBED));
        self.console.lock().expect("the console").extend(others);
        !disturbances.is_empty()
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

    /// What the console has had.
    pub async fn log(&self) -> Vec<String> {
        self.read_console().await;
        self.console.lock().expect("the console").clone()
    }
}
