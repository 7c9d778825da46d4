//! A real game-server process whose SDK the test calls for it.

use std::time::Duration;

use serde_json::Value;
use trimtab::{DesiredLrp, GameServer, HealthCheck, PortMapping, ServerTemplate, json};

use super::cell::{Platform, shell};
use super::{eventually, seconds};

/// A fleet whose servers say where their SDK is and then run `script`. They need not ping.
pub fn fleet(guid: &str, instances: u32, script: &str) -> DesiredLrp {
    pinging_fleet(guid, instances, script, seconds(600))
}

/// The same, where three missed pings fail a server. `sdk PATH` posts to the SDK.
pub fn pinging_fleet(guid: &str, instances: u32, script: &str, period: Duration) -> DesiredLrp {
    let prelude = r#"sdk() { curl -s -o /dev/null --noproxy '*' -d '{}' "127.0.0.1:$AGONES_SDK_HTTP_PORT/$1"; }
        echo "sdk $TRIMTAB_INSTANCE_GUID $AGONES_SDK_HTTP_PORT""#;
    let template = ServerTemplate::new("eu").health(HealthCheck::new(seconds(0), period, 3));
    shell(guid, instances, &format!("{prelude}\n{script}")).ports([PortMapping::new(7777)]).game_server(template)
}

#[derive(Clone)]
pub struct Game {
    pub name: String,
    pub port: u16,
}

impl Game {
    pub async fn open(&self, line: &str, body: Value) -> reqwest::Response {
        let (method, path) = line.split_once(' ').unwrap();
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let request = client.request(method.parse().unwrap(), format!("http://127.0.0.1:{}{path}", self.port));
        request.body(body.to_string()).send().await.unwrap()
    }

    pub async fn post(&self, path: &str) {
        assert_eq!(self.open(&format!("POST {path}"), json!({})).await.status(), 200, "{path}");
    }

    /// Gives the status of the answer.
    pub async fn label(&self, key: &str, value: &str) -> u16 {
        self.open("PUT /metadata/label", json!({"key": key, "value": value})).await.status().as_u16()
    }
}

impl Platform {
    /// The first `count` servers that a fleet has started.
    pub async fn games(&self, guid: &str, count: usize) -> Vec<Game> {
        let game = |line: &str| {
            let (name, port) = line.split_once("| sdk ")?.1.split_once(' ')?;
            Some(Game { name: name.to_owned(), port: port.parse().ok()? })
        };
        let find = async || {
            let games = Vec::from_iter(self.logs(guid).await.lines().filter_map(game).take(count));
            (games.len() == count).then_some(games)
        };
        eventually("the servers have their SDKs", find).await
    }

    pub async fn server(&self, game: &Game) -> GameServer {
        self.daemon.client.get_game_server("eu", &game.name).await.unwrap()
    }
}
