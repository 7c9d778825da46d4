//! A user's index over one kind.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use trimtab_engine::{Index, Snapshot, panics};
use trimtab_schemas::check::quoted;
use trimtab_schemas::stored::{Decoded, Id, Key, Stored};
use trimtab_schemas::{Error, ErrorCode, Object, Result, type_id};

use super::{Kind, Resource, timed};

type Extract = dyn Fn(&Arc<Object>) -> Vec<Id> + Send + Sync;

/// Files a kind's objects under the values that a user's function gives for each.
#[derive(Clone)]
pub struct KindIndex {
    /// Like `Job.v1.ci.example/repo`.
    name: Id,
    type_id: Id,
    extract: Arc<Extract>,
    by_value: OrdSet<(Id, Key)>,
    /// What each object is filed under, since the function may not give the same answer again.
    by_key: OrdMap<Key, Arc<[Id]>>,
    /// The objects for which the function has panicked. Any value's list might lack them.
    unfiled: OrdMap<Key, Error>,
}

fn full_name<K: Kind>(name: &str) -> Id {
    format!("{}/{name}", type_id(K::API_VERSION, K::KIND)).into()
}

impl KindIndex {
    /// An object that does not fit the type is filed nowhere.
    pub fn new<K: Kind, V: IntoIterator<Item: Into<String>>>(
        name: &str,
        values: impl Fn(&Resource<K>) -> V + Send + Sync + 'static,
    ) -> Self {
        let extract = move |object: &Arc<Object>| {
            let values = Resource::read(object.clone()).into_iter().flat_map(|resource| values(&resource));
            values.map(|value| Id::from(value.into())).collect()
        };
        let (name, type_id) = (full_name::<K>(name), type_id(K::API_VERSION, K::KIND).into());
        Self {
            name,
            type_id,
            extract: Arc::new(extract),
            by_value: OrdSet::new(),
            by_key: OrdMap::new(),
            unfiled: OrdMap::new(),
        }
    }

    /// No two of a store's indexes may have the same.
    pub fn id(&self) -> &str {
        &self.name
    }

    /// The objects under one value, by namespace and name.
    pub(super) fn find<K: Kind>(snapshot: &Snapshot, name: &str, value: &str) -> Result<Vec<Arc<Object>>> {
        let (full, value) = (full_name::<K>(name), Id::from(value));
        let unknown =
            || Error::invalid("index", format!("this store was built with no index {} of {}", quoted(name), K::KIND));
        let index = snapshot.find_index(|index: &Self| index.name == full).ok_or_else(unknown)??;
        let filed = index.by_value.range((value.clone(), Key::Identity)..).take_while(|(under, _)| *under == value);
        Ok(filed.filter_map(|(_, key)| snapshot.entry(key)?.read::<Object>()).collect())
    }
}

impl Index for KindIndex {
    fn name(&self) -> &str {
        &self.name
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Object(type_id, _) if *type_id == self.type_id)
    }

    fn fault(&self) -> Option<&Error> {
        self.unfiled.get_min().map(|(_, fault)| fault)
    }

    fn update(&mut self, key: &Key, _: Option<&Decoded>, after: Option<&Decoded>) {
        let object = after.and_then(|value| Object::from_record(&value.record));
        let extract = || panics::catch(|| object.map(&*self.extract).unwrap_or_default());
        self.unfiled.remove(key);
        let new = timed(format_args!("the index {}", self.name), extract).unwrap_or_else(|panic| {
            let detail = format!("the index {} is switched off until {key} is changed or deleted: {panic}", self.name);
            tracing::error!("{detail}");
            self.unfiled.insert(key.clone(), Error::new(ErrorCode::Internal, detail));
            Vec::new()
        });
        if self.by_key.get(key).map_or(&[][..], |old| old) == new {
            return;
        }
        for old in self.by_key.remove(key).iter().flat_map(|old| old.iter()) {
            self.by_value.remove(&(old.clone(), key.clone()));
        }
        self.by_value.extend(new.iter().map(|value| (value.clone(), key.clone())));
        self.by_key.extend((!new.is_empty()).then(|| (key.clone(), Arc::<[Id]>::from(new))));
    }
}
