//! What the words after `get`, `describe` and `delete` name: a built-in kind or one of a user's own, and a record.

use std::collections::BTreeSet;

use clap::ValueEnum;
use trimtab::agones::manifests::AgonesKind;
use trimtab::{Query, UnitKey};
use trimtab_schemas::check::quoted;
use trimtab_schemas::words::suggestion;

use super::failure::{Exit, Failure, Outcome};
use super::kind::Kind;
use super::{Context, objects};

/// How many objects are looked at for a kind to suggest.
const OBJECTS_SAMPLED: u32 = 1_000;

/// One record. An object's name is `KIND/[NAMESPACE/]NAME`.
pub(super) struct Target {
    pub(super) kind: Kind,
    pub(super) name: String,
}

/// Whether a word means fleets, which are Agones's objects or else processes.
pub(super) fn is_fleet(word: &str) -> bool {
    ["fleet", "fleets"].iter().any(|name| name.eq_ignore_ascii_case(word))
}

/// The word itself, and each singular that it may be the plural of.
fn singulars(word: &str) -> Vec<String> {
    let singular = |(plural, one): (&str, &str)| {
        let (stem, ending) = word.split_at_checked(word.len().checked_sub(plural.len())?)?;
        ending.eq_ignore_ascii_case(plural).then(|| format!("{stem}{one}"))
    };
    [("", ""), ("s", ""), ("es", ""), ("ies", "y")].into_iter().filter_map(singular).collect()
}

/// The kind of object that a word names, in any case and perhaps as a plural.
pub(super) async fn own_kind(context: &Context, word: &str) -> Outcome<String> {
    let (client, singulars) = (&context.client, singulars(word));
    for singular in singulars.iter().filter(|singular| !singular.is_empty()) {
        if !objects::of_kind(context, Some(singular), Query::all().limit(1)).await?.items.is_empty() {
            return Ok(singular.clone());
        }
    }
    let mut known = BTreeSet::from(AgonesKind::ALL.map(|kind| kind.names().1.to_owned()));
    known.extend(client.list_interpreters(&Query::all()).await?.items.iter().map(|one| one.target().1.to_owned()));
    if let Some(kind) = known.iter().find(|kind| singulars.iter().any(|singular| singular.eq_ignore_ascii_case(kind))) {
        return Ok(kind.clone());
    }
    let sample = client.list_objects(&Query::all().limit(OBJECTS_SAMPLED)).await?.items;
    known.extend(sample.iter().map(|object| object.key.kind().to_owned()));
    let meant = Some(suggestion(word, Kind::words().chain(known))).filter(|meant| !meant.is_empty());
    let advice = meant.unwrap_or_else(|| "; `trimtab get --help` lists the built-in kinds".to_owned());
    Err(Failure::new(Exit::BadInput, format_args!("{} is not a kind that is built in or stored{advice}", quoted(word))))
}

impl Target {
    /// Reads `NAME`, which is a process, or `KIND NAME`, or `KIND/NAME`.
    pub(super) async fn read(context: &Context, words: &[String]) -> Outcome<Self> {
        let refusal = |cause: String| Err(Failure::new(Exit::BadInput, cause));
        match words {
            // As when a script's variable is empty.
            [kind] if Kind::from_str(kind, true).is_ok_and(|kind| !kind.may_name_a_process()) => refusal(format!(
                "{kind} is a kind, so give a name too; for a process of that name, say desired-lrp {kind}"
            )),
            [key] if key.parse::<UnitKey>().is_ok() => Self::new(context, Kind::Units, key).await,
            [word] if let Some((kind, name)) = word.split_once('/') => {
                Self::of_kind(context, kind, name).await.map_err(|mut failure| {
                    let advice = format!("put the kind before {}, such as object or game-server", quoted(word));
                    failure.messages.extend((failure.exit == Exit::BadInput).then_some(advice));
                    failure
                })
            }
            [name] => Self::new(context, Kind::PROCESSES, name).await,
            [kind, name] => Self::of_kind(context, kind, name).await,
            _ => refusal("give a name, or a kind and a name".to_owned()),
        }
    }

    pub(super) async fn of_kind(context: &Context, kind: &str, name: &str) -> Outcome<Self> {
        if let Ok(kind) = Kind::from_str(kind, true) {
            return Self::new(context, kind, name).await;
        }
        if is_fleet(kind) && objects::key(context, &format!("Fleet/{name}")).await?.is_none() {
            let (namespace, guid) =
                name.split_once('/').map_or((None, name), |(namespace, guid)| (Some(namespace), guid));
            let template = context.client.get_desired_lrp(guid).await.ok().and_then(|process| process.game_server);
            if template.is_some_and(|template| namespace.is_none_or(|namespace| template.namespace == namespace)) {
                return Self::new(context, Kind::PROCESSES, guid).await;
            }
        }
        Self::new(context, Kind::Objects, &format!("{}/{name}", own_kind(context, kind).await?)).await
    }

    pub(super) async fn new(context: &Context, kind: Kind, name: &str) -> Outcome<Self> {
        context.namespace.must_hold(&context.client, kind, name).await?;
        let name = if kind.has_namespaced_names() { context.namespace.qualify(name)? } else { name.to_owned() };
        Ok(Self { kind, name })
    }
}
