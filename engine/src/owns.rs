//! Gives each family the sole right to write its own collections.

/// Declares the trait `Writes`, whose methods put and delete records of these types and no others.
///
/// It is visible only within the module that declares it. So another family can change these records only by
/// calling one of this family's rules, and a put of a record that is not the family's own does not compile.
#[macro_export]
macro_rules! owns {
    ($($record:ty),+ $(,)?) => {
        use $crate::owns::prelude as writes;

        trait Owned: writes::Stored {}
        $(impl Owned for $record {})+

        #[allow(dead_code, reason = "no family needs every kind of write")]
        trait Writes<'a>: std::borrow::BorrowMut<$crate::Tx<'a>> {
            fn put(&mut self, key: writes::Key, record: impl Owned) {
                self.put_for(key, record, $crate::Lifetime::Durable);
            }

            fn put_for(&mut self, key: writes::Key, record: impl Owned, lifetime: $crate::Lifetime) {
                self.borrow_mut().write(key, Some((record.into_record(), lifetime)));
            }

            /// Writes `new` as the next version of `old`, unless they differ in nothing but their tags.
            fn put_version<T>(&mut self, key: writes::Key, old: Option<&T>, new: T) -> writes::Applied<T>
            where
                T: Owned + writes::Versioned + Clone + PartialEq,
            {
                let applied = $crate::owns::next_version(self.borrow_mut(), old, new);
                if applied.effect != writes::Effect::Unchanged {
                    self.put(key, applied.record.clone());
                }
                applied
            }

            fn delete(&mut self, key: writes::Key) {
                assert!(false $(|| key.is_in(<$record as writes::Stored>::COLLECTION))+, "{key} is another family's");
                self.borrow_mut().write(key, None);
            }

            /// Deletes `what`, readable or not, if it meets the precondition. Says whether there was a record.
            fn delete_if<T: Owned + writes::Versioned>(
                &mut self,
                key: &writes::Key,
                precondition: writes::Precondition,
                what: &str,
            ) -> writes::Result<bool> {
                precondition.admit(self.borrow_mut().get::<T>(key), what)?;
                let existed = self.borrow_mut().exists(key);
                self.delete(key.clone());
                Ok(existed)
            }
        }

        impl<'a> Writes<'a> for $crate::Tx<'a> {}
    };
}

use prelude::{Applied, Effect, Versioned};
use trimtab_schemas::Tag;

use crate::tx::Tx;

/// The names that the macro needs.
pub mod prelude {
    pub use trimtab_schemas::stored::{Key, Stored};
    pub use trimtab_schemas::{Applied, Effect, Precondition, Result, Versioned};
}

/// `new` with the tag that it should have after `old`.
pub fn next_version<T: Versioned + PartialEq>(tx: &mut Tx<'_>, old: Option<&T>, mut new: T) -> Applied<T> {
    new.set_version(old.and_then(T::version));
    if old == Some(&new) {
        return Applied::new(new, Effect::Unchanged);
    }
    new.set_version(Some(new.version().map_or_else(|| Tag::first(tx.new_epoch()), Tag::next)));
    Applied::new(new, if old.is_some() { Effect::Changed } else { Effect::Created })
}
