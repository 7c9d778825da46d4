//! The calls on one kind.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use trimtab_actors::key_of;
use trimtab_schemas::check::quoted;
use trimtab_schemas::stored::Collection;

use super::ResourceWatch;
use crate::connection::Endpoint;
use crate::{
    Connection, Error, Kind, Listing, Object, Precondition, Query, Resource, Result, Unreadable, View, WatchOptions,
};

/// The resources of one [`Kind`] in one namespace, on a [`Store`](crate::Store) or through a client.
///
/// A stored object that does not fit the type is `Corrupt`, and hides no other. Writes run no Lua script themselves:
/// if the kind has an interpreter, the leader runs it afterwards.
pub struct Api<K> {
    endpoint: Endpoint,
    namespace: String,
    is_across_namespaces: bool,
    kind: PhantomData<fn() -> K>,
}

impl<K> Clone for Api<K> {
    fn clone(&self) -> Self {
        Self { endpoint: self.endpoint.clone(), namespace: self.namespace.clone(), ..*self }
    }
}

impl<K: Kind> fmt::Debug for Api<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Api").field("kind", &K::KIND).field("namespace", &self.namespace).finish_non_exhaustive()
    }
}

/// The filter that this `Api` sets, unless the caller has given another.
fn set_filter(field: &str, filter: &mut Option<String>, ours: &str) -> Result<()> {
    match filter.get_or_insert_with(|| ours.to_owned()) {
        given if given == ours => Ok(()),
        _ => Err(Error::invalid(field, format!("must be {}, which this Api is for", quoted(ours)))),
    }
}

impl<K: Kind> Api<K> {
    pub(crate) fn new(endpoint: Endpoint, namespace: String) -> Self {
        Self { endpoint, namespace, is_across_namespaces: false, kind: PhantomData }
    }

    /// Has `list`, `find` and `watch` cover every namespace, and lets a write name any.
    #[must_use]
    pub fn across_namespaces(self) -> Self {
        Self { is_across_namespaces: true, ..self }
    }

    /// One resource, or `NotFound` or `Corrupt`.
    pub async fn get(&self, name: &str) -> Result<Resource<K>> {
        let key = key_of::<K>(&self.namespace, name)?;
        Resource::read(match &self.endpoint {
            Endpoint::Store(store) => store.objects().get_shared(&key).await?,
            #[cfg(feature = "client")]
            Endpoint::Client(client) => Box::pin(client.get_object(&key)).await?.into(),
        })
    }

    /// Resources, by name. Filters: `name` and `labels`. Each page's `unreadable` has those that do not fit the type.
    pub async fn list(&self, query: &Query) -> Result<Listing<Resource<K>>> {
        let mut query = query.clone();
        self.scope(&mut query.api_version, &mut query.kind, &mut query.namespace)?;
        let objects: Listing<Arc<Object>> = match &self.endpoint {
            Endpoint::Store(store) => store.objects().list_shared(&query).await?,
            #[cfg(feature = "client")]
            Endpoint::Client(client) => client.list_objects(&query).await?.map(Arc::new),
        };
        let mut listing = Listing::new(objects.revision, Vec::new(), objects.unreadable, objects.next);
        for object in objects.items {
            match Resource::read_or_explain(object.clone()) {
                Ok(resource) => listing.items.push(resource),
                Err(cause) => listing.unreadable.push(Unreadable::new(object.key.stored(), &cause)),
            }
        }
        Ok(listing)
    }

    /// The resources that an [index](crate::StoreBuilder::index) files under `value`, by name.
    ///
    /// An index lives in the process that built the store, so through a client this is `Invalid`.
    pub async fn find(&self, index: &str, value: &str) -> Result<Vec<Resource<K>>> {
        let store = self
            .endpoint
            .store()
            .ok_or_else(|| Error::invalid("index", "needs a Store; a client can list by labels"))?;
        let mut found = View::new(&*store.core().current().await?).find::<K>(index, value)?;
        found.retain(|resource| self.is_across_namespaces || resource.metadata.namespace == self.namespace);
        Ok(found)
    }

    /// Follows the kind's resources. Filters: `name` and `labels`.
    pub async fn watch(&self, mut options: WatchOptions) -> Result<ResourceWatch<K>> {
        self.scope(&mut options.api_version, &mut options.kind, &mut options.namespace)?;
        Ok(ResourceWatch::new(self.endpoint.watch(options.within(&[Collection::Object])?).await?))
    }

    fn scope(
        &self,
        api_version: &mut Option<String>,
        kind: &mut Option<String>,
        namespace: &mut Option<String>,
    ) -> Result<()> {
        key_of::<K>(&self.namespace, "x")?;
        set_filter("api_version", api_version, K::API_VERSION).and(set_filter("kind", kind, K::KIND))?;
        if self.is_across_namespaces { Ok(()) } else { set_filter("namespace", namespace, &self.namespace) }
    }

    /// Stores a new resource, or fails with `AlreadyExists`.
    pub async fn create(&self, resource: &Resource<K>) -> Result<Resource<K>> {
        self.write(resource, Precondition::Absent).await
    }

    /// Stores a resource, and returns it as every reader will see it.
    ///
    /// One that has a tag, as every resource that was read has, fails with `Conflict` if the stored one has changed
    /// since. One with no tag replaces whatever is there, but keeps its owner and finalizers.
    pub async fn put(&self, resource: &Resource<K>) -> Result<Resource<K>> {
        self.write(resource, resource.precondition()).await
    }

    async fn write(&self, resource: &Resource<K>, precondition: Precondition) -> Result<Resource<K>> {
        let namespace = &resource.metadata.namespace;
        if !(namespace.is_empty() || self.is_across_namespaces || *namespace == self.namespace) {
            set_filter("metadata.namespace", &mut Some(namespace.clone()), &self.namespace)?;
        }
        let (write, fields) = resource.to_write(&self.namespace)?;
        let stored = match &self.endpoint {
            Endpoint::Store(store) => store.objects().write(write, precondition).await?.record,
            #[cfg(feature = "client")]
            Endpoint::Client(client) => Box::pin(client.write_object(&write, precondition)).await?.record.into(),
        };
        Ok(Resource::with_fields(fields, stored))
    }

    /// Changes a stored resource, and loses no other writer's change: `change` runs again if one gets in between.
    ///
    /// On a store it runs as a [transaction](crate::Store::transact) does, so it must not block. Through a client,
    /// the call fails with `Contention` if other writers win 64 times in a row.
    pub async fn modify(
        &self,
        name: &str,
        mut change: impl FnMut(&mut Resource<K>) + Send + 'static,
    ) -> Result<Resource<K>> {
        let key = key_of::<K>(&self.namespace, name)?;
        let (wanted, missing) = (key.clone(), Error::not_found(format_args!("the object {key}")));
        let mut changed = move |mut resource: Resource<K>| {
            let tag = resource.metadata.tag;
            change(&mut resource);
            resource.metadata.tag = tag;
            let renamed = || Error::invalid("metadata", format!("must still name {wanted}"));
            Some(resource).filter(|resource| resource.key() == wanted).ok_or_else(renamed)
        };
        let Some(store) = self.endpoint.store() else { return self.swap_until_won(name, changed).await };
        let body = move |tx: &mut crate::Transaction<'_, '_>| {
            let stored = tx.get(key.namespace(), key.name())?.ok_or_else(|| missing.clone())?;
            tx.put(&changed(stored)?)
        };
        store.transact(body).await
    }

    async fn swap_until_won(
        &self,
        name: &str,
        mut change: impl FnMut(Resource<K>) -> Result<Resource<K>>,
    ) -> Result<Resource<K>> {
        const ATTEMPTS_MAX: usize = 64;
        let mut backoff = trimtab_engine::Backoff::default();
        for _ in 0..ATTEMPTS_MAX {
            let stored = self.get(name).await?;
            let tag = stored.metadata.tag;
            match self.put(&change(stored)?).await {
                // With the version still the same, the change itself is what conflicts.
                Err(error)
                    if error.code() == crate::ErrorCode::Conflict && self.get(name).await?.metadata.tag != tag =>
                {
                    backoff.pause().await
                }
                done => return done,
            }
        }
        Err(Error::new(
            crate::ErrorCode::Contention,
            format!("other writers kept changing {} {name}; try again", K::KIND),
        ))
    }

    /// Deletes a resource with what it owns, and says whether there was one. One that has finalizers only gets a
    /// `deletion_time`, and goes when the last of them is removed.
    pub async fn delete(&self, name: &str) -> Result<bool> {
        self.delete_if(name, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn delete_if(&self, name: &str, precondition: Precondition) -> Result<bool> {
        self.endpoint.delete_object_if(&key_of::<K>(&self.namespace, name)?, precondition).await
    }
}
