//! `trimtab run`, and waiting for a task.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use trimtab::describe::layout::printable;
use trimtab::{
    Change, Client, EndCause, ErrorCode, LogQuery, Precondition, Selector, StreamExt, Task, TaskState, Watch,
    WatchOptions, json,
};
use trimtab_schemas::whole_millis;

use super::Context;
use super::arguments::{pair, parse_duration};
use super::failure::{Exit, Failure, Outcome};
use super::logs::LINES_AT_ONCE;
use super::output::{complain, write};
use super::serve::stop_signal;

/// What `run` exits with if its task has no status of its own to give, as `docker run` does.
const NO_STATUS: u8 = 125;
/// What the lines that a shim adds to a log start with.
const SHIMS_OWN: &str = "[trimtab] ";

#[derive(Args)]
pub(super) struct Run {
    /// Names the task [default: run- and a random number]
    #[arg(long)]
    name: Option<String>,
    /// Delete the task once it has finished
    #[arg(long)]
    rm: bool,
    /// Run the command in a container of this image. With no command, the image's own runs
    #[arg(long)]
    image: Option<String>,
    /// The secret with the registry's username and password
    #[arg(long, requires = "image", value_name = "NAME")]
    pull_secret: Option<String>,
    /// Set a variable. Its value may have $(secret:NAME/KEY) and $(service:NAME) in it
    #[arg(short, long, value_parser = pair::<String>, value_name = "NAME=VALUE")]
    env: Vec<(String, String)>,
    /// Run it as this user
    #[arg(long)]
    user: Option<String>,
    /// The kind of cell that it needs
    #[arg(long, default_value = "linux")]
    stack: String,
    /// The labels that its cell must have, as in disk=ssd
    #[arg(long, value_name = "SELECTOR")]
    constraints: Option<Selector>,
    /// Its memory
    #[arg(long, default_value_t = 0, value_name = "MB")]
    memory_mb: u64,
    /// Its CPU, in thousandths of a core
    #[arg(long, default_value_t = 0, value_name = "MILLIS")]
    cpu_millis: u64,
    /// How many more attempts follow a failed one
    #[arg(long, default_value_t = 0)]
    retries: u32,
    /// How long each attempt may take, such as 90s or 5m
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    timeout: Option<Duration>,
    /// The program and its arguments. No shell is involved
    #[arg(required_unless_present = "image", trailing_var_arg = true)]
    command: Vec<String>,
}

impl Run {
    fn task(&self) -> Task {
        let name = self.name.clone().unwrap_or_else(|| format!("run-{:08x}", trimtab_engine::random_seed() >> 32));
        let env = serde_json::Map::from_iter(self.env.iter().map(|(name, value)| (name.clone(), json!(value))));
        let (kind, mut body) = match &self.image {
            Some(image) => {
                ("container", json!({"image": image, "command": self.command, "pull_secret": self.pull_secret}))
            }
            None => ("run", json!({"path": self.command.first(), "args": self.command.get(1..)})),
        };
        (body["env"], body["user"]) = (env.into(), json!(self.user));
        body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let mut task = Task::new(name, &self.stack).action(json!({kind: body})).retries(self.retries);
        (task.memory_mb, task.cpu_millis, task.constraints) =
            (self.memory_mb, self.cpu_millis, self.constraints.clone());
        task.timeout_ms = self.timeout.map(whole_millis);
        task
    }
}

/// One task, as its events describe it.
pub(super) struct Follower {
    events: Watch,
    /// Its last state, which stays when it is removed.
    pub(super) task: Option<Arc<Task>>,
    is_stored: bool,
}

impl Follower {
    pub(super) async fn new(client: &Client, guid: &str) -> Outcome<Self> {
        Ok(Self {
            events: client.watch_tasks(WatchOptions::new().snapshot(true).name(guid)).await?,
            task: None,
            is_stored: false,
        })
    }

    /// Follows it until it has finished, or is gone. `heard` is given each of its states.
    pub(super) async fn until_finished(&mut self, mut heard: impl FnMut(&Task)) -> Outcome<Option<Arc<Task>>> {
        loop {
            if let Some(task) = self.task.as_ref().filter(|task| task.is_finished()) {
                return Ok(Some(task.clone()));
            }
            let event =
                self.events.next().await.ok_or_else(|| Failure::new(Exit::Unavailable, "the event stream ended"))??;
            match &event.change {
                Change::TaskCreated { after, .. } | Change::TaskChanged { after, .. } => {
                    (self.task, self.is_stored) = (Some(after.clone()), true);
                    heard(after);
                }
                Change::Reset { .. } => self.is_stored = false,
                Change::Synced { .. } if !self.is_stored && self.task.is_some() => return Ok(None),
                Change::TaskRemoved { .. } => return Ok(None),
                _ => {}
            }
        }
    }
}

/// Prints the task's own lines until it has finished.
async fn stream_output(client: &Client, guid: &str) -> Outcome {
    let mut lines = client.read_logs(guid, &LogQuery::all().follow(true)).await?.ready_chunks(LINES_AT_ONCE);
    while let Some(ready) = lines.next().await {
        let mut text = String::new();
        for line in ready.iter().flatten() {
            let is_routine =
                line.instance.as_ref().is_some_and(|instance| line.text.starts_with(&format!("{SHIMS_OWN}{instance}")));
            match line.text.strip_prefix(SHIMS_OWN) {
                _ if line.warning => complain("warning", &line.text),
                Some(_) if is_routine => {}
                Some(remark) => complain("note", remark),
                None => text += &(Vec::from_iter(line.text.split('\t').map(printable)).join("\t") + "\n"),
            }
        }
        write(text.as_bytes())?;
        ready.into_iter().try_for_each(|line| line.map(drop))?;
    }
    Ok(())
}

/// The task's exit status, as a shell would give it.
fn outcome(guid: &str, task: Option<&Task>) -> Outcome {
    let Some(task) = task else {
        return Err(Failure::new(Exit::Status(NO_STATUS), format_args!("{guid} was deleted")));
    };
    let ending = task.attempts.last().and_then(|attempt| attempt.ending.as_ref());
    let own = ending.and_then(|it| it.exit_status.or(it.signal.map(|signal| signal.saturating_add(128))));
    let exit = Exit::Status(own.filter(|status| *status != 0).unwrap_or(NO_STATUS));
    match ending {
        _ if task.state == Some(TaskState::Succeeded) => Ok(()),
        Some(ending) if ending.cause == EndCause::Crashed && ending.exit_status.is_some() && !task.cancelled => {
            Err(Failure::silent(exit))
        }
        _ => Err(Failure::new(exit, format_args!("{guid} {}", task.reason.as_deref().unwrap_or("failed")))),
    }
}

/// An interrupt cancels the task, and a second one leaves without waiting for that.
pub(super) async fn run(Context { client, .. }: &Context, run: Run) -> Outcome {
    let task = run.task();
    let (guid, faults) = (task.task_guid.as_str(), trimtab::cell::command::faults(&task.as_process()));
    if !faults.is_empty() {
        return Err(trimtab::Error::invalid_fields(faults).into());
    }
    let interrupt = stop_signal()?;
    client.put_task_if(&task, Precondition::Absent).await?;
    let (mut follower, mut told) = (Follower::new(client, guid).await?, None);
    let tell = |task: &Task| {
        if let Some(reason) = task.reason.as_ref().filter(|_| !task.is_finished() && task.reason != told) {
            complain("note", &format!("{guid} {reason}"));
        }
        told.clone_from(&task.reason);
    };
    // The task goes on without its reader, and its status still counts.
    let output = async {
        let messages = stream_output(client, guid).await.err().into_iter().flat_map(|failure| failure.messages);
        messages.for_each(|message| complain("warning", &format!("its output cannot be shown: {message}")));
    };
    let mut both = pin!(async { tokio::join!(follower.until_finished(tell), output).0 });
    let finished = tokio::select! {
        finished = &mut both => finished?,
        () = interrupt => {
            complain("note", &format!("cancelling {guid}; interrupt again to leave at once"));
            let again = stop_signal()?;
            let cancelled = async {
                match client.cancel_task(guid).await {
                    Err(error) if error.code() != ErrorCode::NotFound => Err(error.into()),
                    _ => both.await,
                }
            };
            tokio::select! {
                finished = cancelled => finished?,
                () = again => return Err(Failure::new(Exit::Status(NO_STATUS), format_args!("{guid} may still be running"))),
            }
        }
    };
    if run.rm
        && let Err(error) = client.delete_task(guid).await
    {
        complain("warning", &format!("{guid} was not deleted: {error}"));
    }
    outcome(guid, finished.as_deref())
}

/// `trimtab wait` for a task. It gives up at once if the task has failed.
pub(super) async fn wait(context: &Context, guid: &str, timeout: Duration) -> Outcome {
    if context.client.get_task(guid).await?.schedule.is_some() {
        return Err(Failure::new(
            Exit::BadInput,
            format_args!("{guid} is a schedule, which never finishes; wait for one of its runs"),
        ));
    }
    let mut follower = Follower::new(&context.client, guid).await?;
    let no = |cause: String| Err(Failure::new(Exit::No, cause));
    let reason = |task: &Task| task.reason.clone().unwrap_or_else(|| format!("is {}", task.state.unwrap_or_default()));
    match tokio::time::timeout(timeout.max(Duration::from_secs(1)), follower.until_finished(|_| ())).await {
        Ok(finished) => match finished? {
            Some(task) if task.state == Some(TaskState::Succeeded) => context
                .format
                .show(&json!({"task_guid": guid, "state": task.state}), |_| format!("{guid} has succeeded")),
            Some(task) => no(format!("{guid} has failed: it {}", reason(&task))),
            None => no(format!("{guid} was deleted")),
        },
        Err(_) => {
            let why = follower.task.as_deref().map(|task| format!(": it {}", reason(task))).unwrap_or_default();
            no(format!("gave up on {guid} after {}{why}", humantime::format_duration(timeout)))
        }
    }
}
