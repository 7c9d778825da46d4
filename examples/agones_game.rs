//! A UDP game server on Agones's own Rust SDK. It knows nothing of Trimtab.
//!
//! It answers each datagram, which is a command such as `JOIN kim`, with one line.

use std::error::Error;
use std::time::Duration;

use agones::Sdk;
use tokio::net::UdpSocket;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const PING_PERIOD: Duration = Duration::from_millis(500);

async fn obey(mut sdk: Sdk, command: &str) -> Result<String> {
    let mut beta = sdk.beta().clone();
    match command.split_whitespace().collect::<Vec<_>>()[..] {
        ["JOIN", player] => beta.append_list_value("players", player).await?,
        ["LEAVE", player] => beta.delete_list_value("players", player).await?,
        ["SEATS", capacity] => beta.set_list_capacity("players", capacity.parse()?).await?,
        ["OPEN"] => beta.increment_counter("rooms", 1).await?,
        ["CLOSE"] => beta.decrement_counter("rooms", 1).await?,
        ["LABEL", key, value] => sdk.set_label(key, value).await?,
        ["NOTE", key, value] => sdk.set_annotation(key, value).await?,
        ["RESERVE", seconds] => sdk.reserve(Duration::from_secs(seconds.parse()?)).await?,
        ["ALLOCATE"] => sdk.allocate().await?,
        ["READY"] => sdk.ready().await?,
        ["EXIT"] => sdk.shutdown().await?,
        ["TRACK"] => drop(sdk.alpha().clone().get_player_count().await?),
        ["ENV", name] => return Ok(std::env::var(name)?),
        ["ARGS"] => return Ok(std::env::args().skip(1).collect::<Vec<_>>().join(" ")),
        ["CRASH"] => std::process::exit(3),
        _ => {}
    }
    let name = sdk.get_gameserver().await?.object_meta.unwrap_or_default().name;
    let (rooms, players) = (beta.get_counter_count("rooms").await?, beta.get_list_values("players").await?);
    Ok(format!("{name} rooms={rooms} players={}", players.join(",")))
}

/// Prints a line for each version of the server that it is shown.
async fn watch(mut sdk: Sdk) -> Result<()> {
    let mut versions = sdk.watch_gameserver().await?;
    while let Some(server) = versions.message().await? {
        let (meta, status) = (server.object_meta.unwrap_or_default(), server.status.unwrap_or_default());
        let allocated = meta.annotations.get("agones.dev/last-allocated");
        let seats = status.lists.get("players").map(|list| (&list.values, list.capacity));
        println!(
            "{} at {}: allocated {allocated:?}, players {seats:?}, {:?}",
            status.state, status.address, meta.labels
        );
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut sdk = Sdk::new(None, None).await?;
    // Without a port of its own, it listens on the one that it was given, as under the policy Passthrough.
    let given = sdk.get_gameserver().await?.status.unwrap_or_default().ports.first().map(|port| port.port);
    let port = std::env::var("GAME_PORT").ok().or(given.map(|port| port.to_string())).ok_or("it has no port")?;
    let host = std::env::var("GAME_HOST").unwrap_or_else(|_| "0.0.0.0".to_owned());
    let players = UdpSocket::bind(format!("{host}:{port}")).await?;

    let pings = sdk.health_check();
    tokio::spawn(async move {
        while pings.send(()).await.is_ok() {
            tokio::time::sleep(PING_PERIOD).await;
        }
    });
    tokio::spawn(watch(sdk.clone()));
    sdk.ready().await?;

    let mut datagram = [0; 1024];
    loop {
        let (length, sender) = players.recv_from(&mut datagram).await?;
        let answer = obey(sdk.clone(), &String::from_utf8_lossy(&datagram[..length])).await;
        players.send_to(answer.unwrap_or_else(|error| format!("refused: {error:?}")).as_bytes(), sender).await?;
    }
}
