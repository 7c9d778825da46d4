//! What a definition needs of a cell and of the store, as far as its actions and files tell.

use std::collections::BTreeSet;

use super::DesiredLrp;
use crate::Capability;
use crate::template::{self, Reference, SecretRef, ServiceRef};

#[doc(hidden)]
impl DesiredLrp {
    fn texts(&self) -> impl Iterator<Item = &str> {
        template::action_texts(&self.actions).chain(self.files.values().map(String::as_str))
    }

    /// What a cell must be able to do to run it.
    pub fn capabilities(&self) -> Vec<Capability> {
        let has = |action: &str, field: &str| self.actions.iter().any(|one| !one[action][field].is_null());
        let needs = [
            (Capability::Containers, has("container", "image")),
            (Capability::Users, has("run", "user")),
            (Capability::Templates, !self.files.is_empty() || self.texts().any(template::needs_filling)),
            (Capability::Sticky, self.sticky),
        ];
        needs.into_iter().filter_map(|(capability, is_needed)| is_needed.then_some(capability)).collect()
    }

    /// Whether one of its actions would run as the cell's own user.
    pub fn runs_as_its_cell(&self) -> bool {
        self.actions.iter().any(|action| action["run"].is_object() && action["run"]["user"].is_null())
    }

    /// The services that its instances are told of.
    pub fn services_used(&self) -> BTreeSet<ServiceRef> {
        template::services_in(self.texts())
    }

    /// What looks meant for a secret or a service, and stays text.
    pub fn misspelt_references(&self) -> impl Iterator<Item = String> {
        const WORDS: [&str; 2] = ["secret", "service"];
        let in_parentheses = self.texts().flat_map(template::references).filter_map(|reference| {
            let Reference::Variable(text) = reference else { return None };
            let word = text.split_once([':', '/', '.'])?.0.trim().to_lowercase();
            let is_slip = |known: &&str| text.contains(':') && strsim::osa_distance(&word, known) == 1;
            (WORDS.contains(&word.trim_end_matches('s')) || WORDS.iter().any(is_slip)).then(|| format!("$({text})"))
        });
        // A shell's ${secret:-default} and ${service:0:3} have no letter after the colon.
        let in_braces = self.texts().flat_map(|text| text.split("${").skip(1)).filter_map(|rest| {
            let (word, name) = rest.split_once('}')?.0.split_once(':')?;
            (WORDS.contains(&word) && name.starts_with(char::is_alphabetic)).then(|| format!("${{{word}:{name}}}"))
        });
        in_parentheses.chain(in_braces)
    }

    /// The secret values that its instances are given.
    pub fn secrets_used(&self) -> BTreeSet<SecretRef> {
        template::secrets_in(self.texts())
    }

    /// Those, and the credentials with which its images are pulled.
    pub fn secrets_needed(&self) -> BTreeSet<SecretRef> {
        let names = self.actions.iter().filter_map(|action| action["container"]["pull_secret"].as_str());
        names.flat_map(SecretRef::credentials).chain(self.secrets_used()).collect()
    }
}

impl SecretRef {
    /// The user name and the password in a secret that is for a registry.
    pub fn credentials(name: &str) -> [Self; 2] {
        ["username", "password"].map(|key| Self { name: name.to_owned(), key: key.to_owned() })
    }
}

#[doc(hidden)]
impl DesiredLrp {
    /// Why its instances cannot be reached at a container port, or with none at their first.
    pub fn lack_of_port(&self, port: Option<u64>) -> Option<String> {
        let has_it = self.ports.iter().any(|it| port.is_none_or(|port| port == u64::from(it.container_port)));
        (!has_it).then(|| port.map_or("it has no port".to_owned(), |port| format!("it has no container port {port}")))
    }
}
