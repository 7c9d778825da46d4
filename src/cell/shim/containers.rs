//! The runtime for containers. It talks to the engine, and outlasts a restart of that.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::{CreateContainerOptions, KillContainerOptions, LogsOptions};
use futures_util::StreamExt;
use tokio::time::sleep;
use trimtab_schemas::check::root_cause;

use super::runtime::{self, Runtime, exited};
use super::{Shim, creation, image};
use crate::cell::engine::{self, is_shortage, status};
use crate::cell::machine;
use crate::cell::start::{cell_fault, start_failed};
use crate::cell::work::Container;
use crate::{EndCause, Ending};

const PAUSE: Duration = Duration::from_millis(200);
const ENGINE_STOPPED: &str = "was lost: its container engine stopped";

/// The time of the last piece of output that was kept, and how many pieces have had that time.
type Position = (SystemTime, usize);

/// The container of the step that runs now.
struct Current {
    name: String,
    stop_signal: String,
    /// The id and the birth of its first process, if we can see that. They tell of it while the engine is away.
    process: Option<(i32, u64)>,
    /// For standard output and standard error, which the engine times apart.
    copied: [Position; 2],
    /// The engine has failed to answer since it last said that the container runs.
    is_engine_away: bool,
    exit: Option<Ending>,
}

struct Containers<'s> {
    shim: &'s Shim,
    docker: Docker,
    current: Option<Current>,
    started: usize,
}

/// A busy engine is not one that has gone.
fn is_unreachable(error: &Error) -> bool {
    use Error::*;
    matches!(error, HyperLegacyError { .. } | HyperResponseError { .. } | IOError { .. } | SocketNotFoundError(_))
        && !is_shortage(error)
}

/// The engine may be in another process namespace than we are, where that id is some other process's.
fn find_process(pid: i64, container_id: &str) -> Option<(i32, u64)> {
    let pid = i32::try_from(pid).ok()?;
    machine::about(pid, "cgroup").ok()??.contains(container_id).then_some((pid, machine::stat(pid).ok()??.birth))
}

impl Current {
    /// Copies the output that has not been copied yet.
    async fn copy_output(&mut self, docker: &Docker, shim: &Shim, follow: bool) -> Result<(), Error> {
        let earliest =
            self.copied.iter().map(|(time, _)| *time).max().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let since = earliest.map_or(0, |time| i32::try_from(time.as_secs()).unwrap_or(0).saturating_sub(5).max(0));
        let options =
            LogsOptions { follow, stdout: true, stderr: true, timestamps: true, since, ..LogsOptions::default() };
        let (mut pieces, mut repeats) = (docker.logs(&self.name, Some(options)), self.copied);
        while let Some(piece) = pieces.next().await.transpose()? {
            let stream = usize::from(matches!(piece, bollard::container::LogOutput::StdErr { .. }));
            let mut parts = piece.as_ref().splitn(2, |byte| *byte == b' ');
            let time = parts.next().and_then(|time| humantime::parse_rfc3339(str::from_utf8(time).ok()?).ok());
            let Some((time, text)) = time.zip(parts.next()) else {
                shim.log.borrow_mut().write(piece.as_ref());
                continue;
            };
            match &mut repeats[stream] {
                (last, _) if time < *last => continue,
                (last, count @ 1..) if time == *last => *count -= 1,
                passed => {
                    *passed = (UNIX_EPOCH, 0);
                    let (last, count) = self.copied[stream];
                    self.copied[stream] = (time, if time == last { count + 1 } else { 1 });
                    shim.log.borrow_mut().write(text);
                }
            }
            // A container that never stops writing must not starve its own pings.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Looks at the container, and notes its exit if it has had one.
    async fn inspect(&mut self, docker: &Docker, shim: &Shim) -> Result<(), Error> {
        let found = docker.inspect_container(&self.name, None).await?;
        let state = found.state.unwrap_or_default();
        if state.running == Some(true) {
            self.is_engine_away = false;
            self.process = self.process.or_else(|| find_process(state.pid?, &found.id?));
            return Ok(());
        }
        // A stream that follows may end before the last lines.
        let _ = self.copy_output(docker, shim, false).await;
        let exit_status = state.exit_code.and_then(|code| u8::try_from(code).ok());
        self.exit = Some(match self.is_engine_away {
            true => Ending::new(EndCause::Lost, ENGINE_STOPPED),
            false => exited(shim, exit_status, None, state.oom_killed == Some(true)),
        });
        Ok(())
    }

    /// Draws the conclusion from a call that failed.
    fn note(&mut self, error: &Error) {
        self.is_engine_away |= is_unreachable(error);
        let has_gone = |(pid, birth)| machine::stat(pid).is_ok_and(|stat| stat.is_none_or(|stat| stat.birth != birth));
        if self.is_engine_away && (status(error) == Some(404) || self.process.is_some_and(has_gone)) {
            self.exit = Some(Ending::new(EndCause::Lost, ENGINE_STOPPED));
        } else if status(error) == Some(404) {
            self.exit = Some(Ending::new(EndCause::Crashed, "had its container removed"));
        }
    }
}

/// Why a start failed, in the engine's words unless they would give a secret away.
fn failure(what: &str, error: &Error, quotes_secret: bool) -> Ending {
    let cause = match error {
        _ if is_shortage(error) => return cell_fault(format!("it cannot call its engine: {}", root_cause(error))),
        _ if is_unreachable(error) => return Ending::new(EndCause::Lost, ENGINE_STOPPED),
        _ if quotes_secret => {
            "the engine's answer is withheld, since the name of the program holds a secret".to_owned()
        }
        Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
            message.clone()
        }
        other => root_cause(other),
    };
    start_failed(format!("{what}: {}", cause.trim()))
}

impl Containers<'_> {
    fn running(&mut self) -> Option<&mut Current> {
        self.current.as_mut().filter(|current| current.exit.is_none())
    }

    /// Sends a signal, however long the engine is away. A container that does not run refuses it.
    async fn signal(&mut self, signal: Option<&str>) {
        let docker = self.docker.clone();
        while let Some(current) = self.running() {
            let options = KillContainerOptions { signal: signal.unwrap_or(&current.stop_signal).to_owned() };
            match docker.kill_container(&current.name, Some(options)).await {
                Err(error) if status(&error).is_none() => current.note(&error),
                _ => break,
            }
            sleep(PAUSE).await;
        }
    }
}

impl Runtime for Containers<'_> {
    type Step = Container;

    async fn start(&mut self, step: &Container, is_last: bool) -> Result<(), Ending> {
        let (shim, launch) = (self.shim, &self.shim.launch);
        self.current = None;
        let image = tokio::select! {
            biased;
            () = shim.until(|stage| stage.ending().is_some()) => return Err(start_failed("was ended during its pull")),
            found = image::find(&self.docker, shim, step) => found,
        };
        let image = image.map_err(|error| failure(&format!("cannot pull the image {}", step.image), &error, false))?;
        // The pull may have taken long enough for somebody to plant a link.
        if let Some(bind) = step.binds.iter().find(|bind| !is_real(&bind.source)) {
            return Err(start_failed(format!(
                "cannot mount on {:?}: its source is gone, or has become a link",
                bind.target
            )));
        }
        let creation = creation::describe(launch, step, &image);
        let creation =
            creation.ok_or_else(|| start_failed(format!("the image {} has no command, so give one", step.image)))?;
        // The file is for operators.
        let _ = launch.save_started(0, is_last);
        self.started += 1;
        let name = format!("trimtab-{}-{}", launch.instance.instance_guid, self.started);
        let options = CreateContainerOptions { name: Some(name.clone()), ..CreateContainerOptions::default() };
        let started = async {
            self.docker.create_container(Some(options), creation).await?;
            self.docker.start_container(&name, None).await
        };
        let failure = started.await.err().map(|error| {
            (failure("cannot start its container", &error, step.is_program_secret), status(&error).is_some())
        });
        let stop_signal = image.stop_signal.filter(|signal| !signal.is_empty()).unwrap_or_else(|| "SIGTERM".to_owned());
        // With no answer, it may have started all the same.
        let exit = failure.clone().filter(|(_, was_refused)| *was_refused).map(|(ending, _)| ending);
        self.current = Some(Current {
            name,
            stop_signal,
            process: None,
            copied: [(UNIX_EPOCH, 0); 2],
            is_engine_away: false,
            exit,
        });
        failure.map_or(Ok(()), |(ending, _)| Err(ending))
    }

    async fn until_exit(&mut self) {
        let (docker, shim) = (self.docker.clone(), self.shim);
        while let Some(current) = self.running() {
            if let Err(error) = current.inspect(&docker, shim).await {
                current.note(&error);
                sleep(PAUSE).await;
            } else if current.exit.is_none() {
                let mut exits = docker.wait_container(&current.name.clone(), None);
                let copied = async {
                    let _ = current.copy_output(&docker, shim, true).await;
                    sleep(PAUSE).await;
                };
                // Whichever of these ends, and however, the next look tells what has happened.
                tokio::select! {
                    () = copied => {}
                    _ = exits.next() => {}
                }
            }
        }
    }

    fn exit(&self) -> Ending {
        self.current
            .as_ref()
            .and_then(|current| current.exit.clone())
            .unwrap_or_else(|| exited(self.shim, None, None, false))
    }

    /// If the engine is away, the cell removes the container later.
    async fn release(&mut self) {
        if let Some(current) = &self.current {
            let _ = engine::remove(&self.docker, &current.name).await;
        }
    }

    fn is_any_left(&mut self) -> bool {
        self.running().is_some()
    }

    async fn until_none(&mut self) {
        self.until_exit().await;
    }

    async fn terminate(&mut self) {
        self.signal(None).await;
        self.until_exit().await;
    }

    async fn kill(&mut self) {
        self.signal(Some("SIGKILL")).await;
        self.until_exit().await;
    }
}

fn is_real(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}

/// Returns once nothing of the instance runs.
pub(super) async fn run(shim: &Shim, steps: &[Container]) -> Ending {
    let Some(Ok(docker)) = shim.launch.engine.as_deref().map(engine::connect) else {
        return Ending::new(EndCause::Lost, ENGINE_STOPPED);
    };
    runtime::run(&mut Containers { shim, docker, current: None, started: 0 }, shim, steps).await
}
