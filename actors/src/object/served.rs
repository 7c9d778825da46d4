//! Whether anything would act on an object.

use std::collections::HashSet;

use trimtab_engine::Snapshot;
use trimtab_schemas::stored::Contender;
use trimtab_schemas::{Interpreter, Object, type_id};

use super::Dependent;
use crate::marks::Mark;

/// The kinds, as `Kind.version.group`, that an interpreter explains, a running controller reconciles, or another object
/// depends on.
pub(crate) fn served_kinds(snapshot: &Snapshot) -> HashSet<String> {
    let mut kinds = HashSet::from_iter(snapshot.all::<Contender>().filter_map(|contender| contender.kind.clone()));
    kinds.extend(snapshot.all::<Interpreter>().map(|one| one.target()).map(|(version, kind)| type_id(version, kind)));
    for object in Dependent::records::<Object>(snapshot) {
        kinds.extend(object.dependencies.iter().map(|it| type_id(&it.api_version, &it.kind)));
    }
    kinds
}
