//! The live page in Chromium, with 100,000 running instances and with 1,000.

use std::time::Duration;

use tempfile::TempDir;
use trimtab::{Client, DesiredLrp, Instance, RunReport, json};

use crate::Result;
use crate::browser::Browser;
use crate::load::{Sample, for_each, rounds};
use crate::process::free_port;
use crate::program::Program;
use crate::report::{Report, Target, Unit};

const INSTANCES_OF_A_PROCESS: u32 = 100;
const CELLS: u32 = 100;
/// Longer than the page rests after drawing.
const REST: Duration = Duration::from_secs(3);

struct Site {
    url: String,
    client: Client,
    instances: u32,
    _daemon: Program,
    _folder: TempDir,
}

impl Site {
    async fn start(instances: u32) -> Result<Self> {
        let (address, folder) = (format!("127.0.0.1:{}", free_port()), TempDir::new()?);
        let data = folder.path().to_string_lossy();
        let daemon = Program::start(&["serve", "--listen", &address, "--data-dir", &data, "--no-converge"])?;
        let client = Client::new([&address])?;
        for _ in 0..100 {
            if client.status().await.is_ok() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        for_each(0..instances / INSTANCES_OF_A_PROCESS, async |number| {
            let lrp = DesiredLrp::new(format!("p{number}"), "linux").action(json!({}));
            Ok(client.desire_lrp(&lrp.instances(INSTANCES_OF_A_PROCESS)).await?)
        })
        .await?;
        for_each(0..instances, async |number| run(&client, number).await).await?;
        Ok(Self { url: format!("http://{address}/ui"), client, instances, _daemon: daemon, _folder: folder })
    }

    /// The time to open the page, and then that from a call to its change showing.
    async fn round(&self, browser: &Browser) -> Result<[Sample; 2]> {
        let until_running = async |count: u32| {
            let shown = "parseInt(document.querySelector('#totals .running + span')?.innerText.replaceAll(',', ''))";
            browser
                .until(&format!("{shown} == {count} && document.querySelectorAll('.grid .running').length > 0"))
                .await;
            browser.evaluate("new Promise(painted => requestAnimationFrame(() => setTimeout(painted)))").await;
            Ok(())
        };
        browser.go("about:blank").await;
        let opening = Sample::time(async {
            browser.go(&self.url).await;
            until_running(self.instances).await
        });
        let opening = opening.await?;
        tokio::time::sleep(REST).await;
        let change = Sample::time(async {
            self.client.remove_actual_lrp_for_index("p0", 0, "k0").await?;
            until_running(self.instances - 1).await
        });
        let change = change.await?;
        run(&self.client, 0).await.map(|()| [opening, change])
    }
}

async fn run(client: &Client, number: u32) -> Result<()> {
    let (guid, index) = (format!("p{}", number / INSTANCES_OF_A_PROCESS), number % INSTANCES_OF_A_PROCESS);
    let instance = Instance::new(guid, index, format!("k{number}"), format!("cell-{}", number % CELLS));
    Ok(client.report_actual_lrp_as_running(&instance, &RunReport::new("10.0.0.7")).await.map(drop)?)
}

pub async fn measure(report: &mut Report) -> Result<()> {
    let (large, small, browser) = (Site::start(100_000).await?, Site::start(1_000).await?, Browser::start().await);
    for (position, name) in ["page opens, 100,000 instances", "page shows a change, 100,000"].into_iter().enumerate() {
        let both = async || Ok((large.round(&browser).await?[position], small.round(&browser).await?[position]));
        report.add(name, Unit::Median, "1,000 instances", Target::Unset, &rounds(both).await?);
    }
    Ok(())
}
