//! The local backend on a small file system of its own, which fills again and again.

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::LocalSet;
use tokio_util::sync::CancellationToken;
use trimtab::{ErrorCode, Timing};
use trimtab_actors::backend::local::LocalBackend;
use trimtab_actors::{Core, Settings};

use crate::api::Api;
use crate::ledger::dump;
use crate::run::{LEADER_TTL, PASS_INTERVAL, Run};
use crate::setting;
use crate::tally::Tally;
use crate::work::{Scale, Subscribers};

async fn fill_and_free(disk: PathBuf, tally: &mut Tally) {
    let backend = Arc::new(LocalBackend::new(Some(disk.join("store"))));
    let timing =
        Timing::default().leader_ttl(LEADER_TTL).pass_interval(PASS_INTERVAL).retire_delay(Duration::from_secs(1));
    let settings = Settings { converge: true, place: true, timing, ..Settings::default() };
    let core = Core::open(backend.clone(), settings).await.unwrap();
    let apis = Rc::new(RefCell::new(vec![Api::Embedded(core.clone(), CancellationToken::new())]));
    let (subscribers, run) = (Subscribers::start(&apis, 0), Run::start(&apis, backend, Scale::REAL, 0, 0).await);
    for _ in 0..2 + setting("FAULTS").unwrap_or(0) / 20 {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let mut junk = File::create(disk.join("junk")).unwrap();
        let full = std::iter::repeat_with(|| junk.write_all(&[1; 4096])).find_map(Result::err).unwrap();
        assert_eq!(full.kind(), ErrorKind::StorageFull);
        run.until_refused(ErrorCode::NoSpace).await;
        tokio::time::sleep(Duration::from_secs(2)).await;
        junk.set_len(0).unwrap();
        run.until_all_write().await;
        tally.add("faults", 1);
    }
    let history = run.finish(&subscribers).await;
    core.shutdown().await;
    tally.judge("disk", &history).unwrap();

    let reopened = dump(&LocalBackend::new(Some(disk.join("store")))).await;
    let mut lasting =
        history.end.values.iter().filter(|(key, _)| key.starts_with(b"desired/") || key.starts_with(b"member/"));
    assert!(lasting.all(|value| reopened.values.contains(value)), "the file lacks what the store had");
}

#[tokio::test]
#[ignore = "needs Linux with user namespaces: make test-all"]
async fn a_full_disk_breaks_no_guarantee() {
    let script = "mount -t tmpfs -o size=64m tmpfs /mnt && echo mounted && read _";
    let mut holder = Command::new("unshare");
    holder.args(["--map-root-user", "--mount", "sh", "-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut holder = holder.spawn().expect("unshare");
    BufReader::new(holder.stdout.take().unwrap()).lines().next().expect("mounting a file system").unwrap();

    let mut tally = Tally::default();
    LocalSet::new().run_until(fill_and_free(format!("/proc/{}/root/mnt", holder.id()).into(), &mut tally)).await;
    println!("\nThe full disk:\n{tally}");
    holder.wait().unwrap();
}
