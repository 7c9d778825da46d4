//! What it costs a cell that its game servers ping. The shims are real, and this process plays the games' part.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::Request;
use hyper::body::{Bytes, Frame};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use super::ours::{Ours, SILENT_GAME};
use super::{MEMORY_AIM_KIB, ROUNDS, SETTLING, Side};
use crate::Result;
use crate::load::Sample;
use crate::report::Target::{AtMost, Unset};
use crate::report::{Report, Unit};

const SERVERS: usize = 1_000;
const AIM_PERCENT: f64 = 5.0;
/// A gRPC frame with an empty message.
const EMPTY: &[u8] = &[0; 5];

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// Says that it is ready, and then pings on one connection for ever, as an SDK does.
async fn play(port: u16, is_grpc: bool, period: Duration, offset: Duration) -> Result<()> {
    let client = Client::builder(TokioExecutor::new()).http2_only(is_grpc).build_http::<Body>();
    let post = async |path: &str, body: Body| -> Result<()> {
        let kind = if is_grpc { "application/grpc" } else { "application/json" };
        let request = Request::post(format!("http://127.0.0.1:{port}{path}")).header("content-type", kind);
        let reply = client.request(request.body(body)?).await?;
        let is_refused = !reply.status().is_success() || reply.headers().contains_key("grpc-status");
        reply.collect().await?;
        if is_refused { Err(format!("{path} was refused").into()) } else { Ok(()) }
    };
    sleep(offset).await;
    let mut beats = interval(period);
    if is_grpc {
        post("/agones.dev.sdk.SDK/Ready", Full::from(EMPTY).boxed_unsync()).await?;
        let pings =
            stream::poll_fn(move |context| beats.poll_tick(context).map(|_| Some(Ok(Frame::data(EMPTY.into())))));
        return post("/agones.dev.sdk.SDK/Health", StreamBody::new(pings).boxed_unsync()).await;
    }
    post("/ready", Full::from("{}").boxed_unsync()).await?;
    loop {
        beats.tick().await;
        post("/health", Full::from("{}").boxed_unsync()).await?;
    }
}

pub async fn measure(report: &mut Report) -> Result<()> {
    // A ping is due every 5 seconds by default, and careful games send them more often.
    for (name, is_grpc, seconds) in [
        ("agones: 1,000 pinging each 2 s, gRPC", true, 2),
        ("agones: 1,000 pinging each 2 s, REST", false, 2),
        ("agones: 1,000 pinging each 5 s, REST", false, 5),
    ] {
        let period = Duration::from_secs(seconds);
        let ours = Ours::start(SILENT_GAME).await?;
        let (mut tree, mut games, mut costs) = (ours.tree(), JoinSet::new(), Vec::new());
        let empty = tree.memory_kib()?;
        ours.start(SERVERS)?;
        tree.until_sleepers(SERVERS).await?;
        for index in 0..SERVERS {
            games.spawn(play(ours.sdk_port(index)?, is_grpc, period, period.mul_f64(index as f64 / SERVERS as f64)));
        }
        sleep(2 * SETTLING).await;
        for _ in 0..ROUNDS {
            costs.push(Sample::of(tree.fine_cpu_percent().await?));
        }
        if let Some(ended) = games.try_join_next() {
            return Err(format!("a game stopped pinging: {ended:?}").into());
        }
        report.add(name, Unit::Percent, "the aim", AtMost(1.0), &(costs, vec![Sample::of(AIM_PERCENT)]));
        if is_grpc {
            let memory = vec![Sample::of((tree.memory_kib()? - empty) / SERVERS as f64)];
            report.add(
                "agones: memory for each of those",
                Unit::KiB,
                "a plain one's aim",
                Unset,
                &(memory, vec![Sample::of(MEMORY_AIM_KIB)]),
            );
        }
    }
    Ok(())
}
