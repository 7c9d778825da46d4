//! What a shim runs: the actions, with their variables, secrets and services filled in. None of it is ever saved.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_schemas::template::{self, Reference, SecretRef, ServiceRef};

use super::command::{self, text};
use super::users::User;
use super::volumes::{FILES_VARIABLE, STICKY_VARIABLE};
use crate::{Instance, PortMapping};

/// All that a plain process gets of the cell's own environment, which may hold its credentials.
const INHERITED: [&str; 6] = ["PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR"];

/// The most that the secrets and services of one instance may come to, counting each use.
const FILLED_BYTES_MAX: usize = 4 << 20;

pub(super) type Environment = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub(super) struct Command {
    pub(super) path: String,
    pub(super) args: Vec<String>,
    pub(super) env: Environment,
    pub(super) dir: Option<String>,
    pub(super) user: Option<User>,
    /// It may not gain privileges, as from a file that is setuid.
    pub(super) denies_root: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Container {
    pub(super) image: String,
    pub(super) entrypoint: Vec<String>,
    pub(super) args: Vec<String>,
    pub(super) env: Environment,
    pub(super) binds: Vec<Bind>,
    pub(super) user: Option<String>,
    /// The user name and password for its registry.
    pub(super) credentials: Option<[String; 2]>,
    /// The name of its program holds a secret. The engine's errors quote that name.
    pub(super) is_program_secret: bool,
}

/// A mount that the cell has allowed. Its source has no symbolic link in it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Bind {
    pub(super) source: PathBuf,
    pub(super) target: String,
    pub(super) read_only: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) enum Work {
    /// The instance runs already.
    #[default]
    None,
    Processes(Vec<Command>),
    Containers(Vec<Container>),
}

/// What tells an instance who and where it is. A container listens on its own ports, and a plain process on the host's.
pub(super) fn identity(instance: &Instance, host: &str, ports: &[PortMapping], is_container: bool) -> Environment {
    let own = |port: &PortMapping| if is_container { Some(port.container_port) } else { port.host_port };
    let listed = |ports: Vec<u16>| Vec::from_iter(ports.iter().map(u16::to_string)).join(",");
    let named = [
        ("TRIMTAB_PROCESS_GUID", Some(instance.process_guid.clone())),
        ("TRIMTAB_INDEX", Some(instance.index.to_string())),
        ("TRIMTAB_INSTANCE_GUID", Some(instance.instance_guid.clone())),
        ("TRIMTAB_CELL_ID", Some(instance.cell_id.clone())),
        ("TRIMTAB_HOST", Some(host.to_owned())),
        ("TRIMTAB_PORTS", Some(listed(ports.iter().filter_map(own).collect()))),
        ("TRIMTAB_HOST_PORTS", is_container.then(|| listed(ports.iter().filter_map(|port| port.host_port).collect()))),
        ("PORT", ports.iter().find_map(own).map(|port| port.to_string())),
    ];
    let named = named.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    named
        .chain(ports.iter().filter_map(|port| Some((format!("PORT_{}", port.container_port), own(port)?.to_string()))))
        .collect()
}

/// What references stand for.
#[derive(Default)]
pub(super) struct Values {
    pub(super) variables: Environment,
    pub(super) secrets: BTreeMap<SecretRef, String>,
    pub(super) services: BTreeMap<ServiceRef, String>,
}

impl Values {
    /// A short text can name a long value many times.
    pub(super) fn must_fit<'t>(&self, texts: impl IntoIterator<Item = &'t str>) -> Result<(), String> {
        let bytes = texts.into_iter().flat_map(template::references).filter_map(|it| Some(self.get(it)?.len()));
        match bytes.sum::<usize>() > FILLED_BYTES_MAX {
            true => Err(format!("its references come to more than {} MiB", FILLED_BYTES_MAX >> 20)),
            false => Ok(()),
        }
    }

    fn get(&self, reference: Reference<'_>) -> Option<&String> {
        match reference {
            Reference::Variable(name) => self.variables.get(name),
            Reference::Secret(secret) => self.secrets.get(&secret),
            Reference::Service(service) => self.services.get(&service),
            Reference::Malformed(_) => None,
        }
    }

    /// No shell sees the text, and whatever is not ours stays as it is.
    pub(super) fn fill(&self, text: &str) -> String {
        template::expand(text, |reference| self.get(reference).cloned())
    }

    fn words(&self, words: &[Value]) -> Vec<String> {
        words.iter().map(|word| self.fill(&text(word).unwrap_or_default())).collect()
    }

    fn environment(&self, given: &BTreeMap<String, Value>) -> impl Iterator<Item = (String, String)> {
        let given = given.iter().map(|(name, value)| (name.clone(), self.fill(&text(value).unwrap_or_default())));
        given.chain(self.variables.clone())
    }

    pub(super) fn command(&self, run: command::Run, user: Option<User>) -> Command {
        let inherited = INHERITED.into_iter().filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
        let env = inherited.chain(user.iter().flat_map(User::environment)).chain(self.environment(&run.env)).collect();
        // Errors quote these two, so they take no secret.
        let located = |path: &str| {
            template::expand(path, |reference| match reference {
                Reference::Variable(name @ (FILES_VARIABLE | STICKY_VARIABLE)) => self.variables.get(name).cloned(),
                _ => None,
            })
        };
        Command {
            path: located(&run.path),
            args: self.words(&run.args),
            env,
            dir: run.dir.as_deref().map(located),
            user,
            denies_root: false,
        }
    }

    pub(super) fn container(&self, container: &command::Container, binds: Vec<Bind>) -> Container {
        let value = |secret: SecretRef| self.secrets.get(&secret).cloned().unwrap_or_default();
        let program = container.command().iter().chain(&container.args).next().and_then(text).unwrap_or_default();
        Container {
            is_program_secret: template::references(&program).iter().any(|it| matches!(it, Reference::Secret(_))),
            image: container.image.clone(),
            entrypoint: self.words(container.command()),
            args: self.words(&container.args),
            env: self.environment(&container.env).collect(),
            binds,
            user: container.user.as_ref().and_then(text),
            credentials: container.pull_secret.as_deref().map(|name| SecretRef::credentials(name).map(value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_our_own_variables_are_expanded() {
        let (instance, ports) = (Instance::new("web", 2, "k1", "ash"), [PortMapping::new(80).host_port(4000)]);
        let values = Values { variables: identity(&instance, "::1", &ports, false), ..Values::default() };
        let run = json!({"path": "x", "args": ["$(PORT):$(PORT_80)", "$(rm -rf $(TRIMTAB_INDEX)) $PORT $(", 7], "env": {"PORT": 1}});
        let command = values.command(serde_json::from_value(run).unwrap(), None);
        assert_eq!(command.args, ["4000:4000", "$(rm -rf 2) $PORT $(", "7"]);
        assert_eq!(command.env["PORT"], "4000");
    }
}
