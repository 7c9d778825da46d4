//! `trimtab secret`.

use std::io::IsTerminal;
use std::path::Path;

use clap::Subcommand;
use trimtab::describe::layout::joined;
use trimtab::{Query, Secret, json};

use super::change::{self, Done};
use super::failure::{Exit, Failure, Outcome};
use super::output::complain;
use super::{Context, text};

#[derive(Subcommand)]
pub(super) enum SecretCommand {
    /// Set one value of a secret from standard input, and keep its others
    Set {
        /// The secret
        name: String,
        /// Which of its values
        key: String,
        /// Refused, since other users can see a command's arguments
        #[arg(hide = true, allow_hyphen_values = true)]
        value: Vec<String>,
    },
    /// Encrypt every secret with the first key of the daemon's --secret-key-file
    Rotate,
}

/// `echo` and editors end a single line with a line break that is no part of it. A value of several lines keeps its last.
fn without_line_end(text: &str) -> &str {
    text.strip_suffix('\n').filter(|line| !line.contains('\n')).unwrap_or(text)
}

/// Names the processes that need a secret which has just been deleted.
pub(super) async fn warn_of_users(context: &Context, name: &str) {
    let Ok(processes) = context.client.get_all_desired_lrps(&Query::all()).await else { return };
    let users = processes.items.iter().filter(|lrp| lrp.secrets_needed().iter().any(|value| value.name == name));
    let users = joined(users.map(|lrp| &lrp.process_guid));
    if !users.is_empty() {
        complain("warning", &format!("until {name} is set again, no new instance starts of {users}"));
    }
}

pub(super) async fn run(context: &Context, command: SecretCommand) -> Outcome {
    let (name, key) = match command {
        SecretCommand::Set { name, key, value } if value.is_empty() && !key.contains('=') => (name, key),
        SecretCommand::Set { .. } => {
            let cause = "give the value on standard input, as in `trimtab secret set NAME KEY < FILE`, since other users can see arguments";
            return Err(Failure::new(Exit::BadInput, cause));
        }
        SecretCommand::Rotate => {
            let rotated = context.client.rotate_secrets().await?;
            return context
                .format
                .show(&json!({"rotated": rotated}), |_| format!("secrets encrypted again: {rotated}"));
        }
    };
    if std::io::stdin().is_terminal() {
        complain("input", "type the value, and then Enter and Ctrl-D");
    }
    let value = text::read(Path::new("-")).map_err(|fault| Failure::new(Exit::BadInput, fault.in_file("<stdin>")))?;
    if without_line_end(&value).is_empty() {
        return Err(Failure::new(Exit::BadInput, "<stdin>: is empty, so nothing was set"));
    }
    let applied = context.client.update_secret(&Secret::new(&name).value(key, without_line_end(&value))).await?;
    change::show(context, vec![Done::new("Secret", name, applied.effect)])
}
