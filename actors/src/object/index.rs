//! Objects by their labels, by the selectors that they depend on, and by the scripts that have seen them.
//!
//! Labels are filed by a hash, so whatever is found under one must still be checked.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, LazyLock};

use foldhash::quality::RandomState;
use imbl::{OrdMap, OrdSet};
use trimtab_engine::Index;
use trimtab_schemas::stored::{Decoded, Key, Stored};
use trimtab_schemas::{Dependency, Labels, Object, Tag};

use super::scripts::timed_out;

fn hash(value: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    HASHER.hash_one(value)
}

/// Stands for the kind and the namespace of an object's key.
fn place_of(key: &Key) -> u64 {
    hash(&key.ids()[..2])
}

/// The sets of labels of which an object must have one to meet a dependency's selector. A set may be empty.
fn requirements(dependency: &Dependency) -> Vec<BTreeMap<&str, &str>> {
    let Some(selector) = dependency.label_selector.as_ref().filter(|_| dependency.name.is_none()) else {
        return Vec::new();
    };
    let equalities = selector["matchLabels"].as_object().into_iter().flatten();
    let equalities = BTreeMap::from_iter(equalities.filter_map(|(name, value)| Some((&**name, value.as_str()?))));
    let mut expressions = selector["matchExpressions"].as_array().into_iter().flatten();
    let choice =
        expressions.find(|it| it["operator"] == "In").and_then(|it| it["key"].as_str().zip(it["values"].as_array()));
    let Some((name, values)) = choice.filter(|_| equalities.is_empty()) else { return vec![equalities] };
    values.iter().filter_map(|value| Some([(name, value.as_str()?)].into())).collect()
}

/// A place, and the names of some labels.
type Shape = (u64, Arc<[String]>);

/// All that the index keeps of one object.
#[derive(Default)]
struct Card {
    labels: BTreeSet<u64>,
    /// Each with the hash of those labels' values.
    selectors: BTreeSet<(Shape, u64)>,
}

impl Card {
    fn of(key: &Key, object: &Object) -> Self {
        let labels = object.document["metadata"]["labels"].as_object().into_iter().flatten();
        let labels = labels.filter_map(|(name, value)| Some(hash((place_of(key), &**name, value.as_str()?))));
        let mut selectors = BTreeSet::new();
        for dependency in &object.dependencies {
            for required in requirements(dependency) {
                let names = Arc::from_iter(required.keys().map(|name| (*name).to_owned()));
                let values = hash(Vec::from_iter(required.into_values()));
                let places = dependency.places(object.key.namespace());
                selectors.extend(places.iter().map(|place| ((place_of(place), Arc::clone(&names)), values)));
            }
        }
        Self { labels: labels.collect(), selectors }
    }
}

/// What an object's scripts last made of it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Interpreted {
    versions: u64,
    pub(super) has_timed_out: bool,
}

impl Interpreted {
    pub(super) fn is_by(self, versions: &BTreeMap<String, Tag>) -> bool {
        self.versions == hash(versions)
    }
}

#[derive(Clone, Default)]
pub(super) struct ObjectIndex {
    labelled: OrdSet<(u64, Key)>,
    selectors: OrdMap<Shape, OrdSet<(u64, Key)>>,
    /// Without the objects that no script has seen.
    interpreted: OrdMap<Key, Interpreted>,
}

impl Index for ObjectIndex {
    fn name(&self) -> &str {
        "objects"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Object(..))
    }

    fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        let [before, after] = [before, after].map(|value| Object::from_record(&value?.record));
        let [old, new] = [before, after].map(|object| object.map(|it| Card::of(key, it)).unwrap_or_default());
        old.labels.difference(&new.labels).for_each(|label| drop(self.labelled.remove(&(*label, key.clone()))));
        self.labelled.extend(new.labels.difference(&old.labels).map(|label| (*label, key.clone())));
        for (shape, values) in new.selectors.difference(&old.selectors) {
            self.selectors.entry(shape.clone()).or_default().insert((*values, key.clone()));
        }
        for (shape, values) in old.selectors.difference(&new.selectors) {
            let Some(dependents) = self.selectors.get_mut(shape) else { continue };
            dependents.remove(&(*values, key.clone()));
            if dependents.is_empty() {
                self.selectors.remove(shape);
            }
        }
        let seen = after.filter(|object| !object.interpreted_by.is_empty() || timed_out(object));
        match seen.map(|it| Interpreted { versions: hash(&it.interpreted_by), has_timed_out: timed_out(it) }) {
            same if same.as_ref() == self.interpreted.get(key) => None,
            Some(new) => self.interpreted.insert(key.clone(), new),
            None => self.interpreted.remove(key),
        };
    }
}

fn filed_from(set: &OrdSet<(u64, Key)>, under: u64, start: Key) -> impl Iterator<Item = &Key> {
    set.range((under, start)..).take_while(move |(found, _)| *found == under).map(|(_, key)| key)
}

impl ObjectIndex {
    pub(super) fn interpreted(&self, key: &Key) -> Interpreted {
        let unseen = || Interpreted { versions: hash(BTreeMap::<String, Tag>::new()), has_timed_out: false };
        self.interpreted.get(key).copied().unwrap_or_else(unseen)
    }

    /// The objects with a selector that the one at `key` may meet, if it has these labels.
    pub(super) fn dependents<'a>(&'a self, key: &Key, labels: &'a Labels) -> impl Iterator<Item = &'a Key> + use<'a> {
        let place = place_of(key);
        let shapes = self.selectors.range((place, Arc::default())..).take_while(move |((at, _), _)| *at == place);
        let each = shapes.filter_map(|((_, names), dependents)| {
            let values: Option<Vec<&str>> = names.iter().map(|name| labels.get(name).map(String::as_str)).collect();
            Some(filed_from(dependents, hash(values?), Key::Identity))
        });
        each.flatten()
    }

    /// The objects at `place` that may meet a dependency's selector, or none if that requires no label's value.
    pub(super) fn candidates<'a>(
        &'a self,
        place: &'a Key,
        dependency: &'a Dependency,
    ) -> Option<impl Iterator<Item = &'a Key>> {
        let choices = Some(requirements(dependency)).filter(|choices| !choices.iter().any(BTreeMap::is_empty))?;
        let each = choices.into_iter().flat_map(move |required| {
            self.with_all(required.into_iter().map(|(name, value)| hash((place_of(place), name, value))).collect())
        });
        Some(each.filter(|key| key.ids()[..2] == place.ids()[..2]))
    }

    /// Each label's keys are skipped up to the next one's, so this costs as much as the rarest label has keys.
    fn with_all(&self, labels: Vec<u64>) -> impl Iterator<Item = &Key> {
        let mut first = labels.first().map(|label| filed_from(&self.labelled, *label, Key::Identity));
        std::iter::from_fn(move || {
            loop {
                let candidate = first.as_mut()?.next()?;
                let mut others = labels[1..].iter().map(|it| filed_from(&self.labelled, *it, candidate.clone()).next());
                match others.find(|other| *other != Some(candidate)) {
                    None => return Some(candidate),
                    Some(later) => first = Some(filed_from(&self.labelled, labels[0], later?.clone())),
                }
            }
        })
    }
}
