//! One short statement of all that runs on a cell, which the store checks in one step.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::check::{Checks, Validate};
use crate::input::Input;
use crate::{Epoch, Instance};

/// The instances that run on one cell, in any order. In Rust, collect it from them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Census {
    /// How many they are.
    pub instances: u64,
    /// For each, the first 8 bytes of the SHA-256 of `process_guid/index/instance_guid` are read as a big-endian
    /// number. This is their sum modulo 2^64, as 16 hexadecimal digits.
    #[schemars(with = "String")]
    pub digest: Epoch,
}

impl Census {
    /// Counts an instance in or, with a `sign` of -1, out.
    #[doc(hidden)]
    pub fn add(&mut self, process_guid: &str, index: u32, instance_guid: &str, sign: i8) {
        let hash = Sha256::digest(format!("{process_guid}/{index}/{instance_guid}"));
        let number = hash.iter().take(8).fold(0, |number, byte| number << 8 | u64::from(*byte));
        self.instances = self.instances.wrapping_add_signed(sign.into());
        self.digest = self.digest.number().wrapping_add(number.wrapping_mul(i64::from(sign).cast_unsigned())).into();
    }
}

impl<I: std::borrow::Borrow<Instance>> FromIterator<I> for Census {
    fn from_iter<T: IntoIterator<Item = I>>(instances: T) -> Self {
        let mut census = Self::default();
        for instance in instances {
            let Instance { process_guid, index, instance_guid, .. } = instance.borrow();
            census.add(process_guid, *index, instance_guid, 1);
        }
        census
    }
}

impl Validate for Census {
    fn check(&self, _: &mut Checks) {}
}

impl Input for Census {
    fn stand_in() -> Self {
        Self::default()
    }
}
