//! The LRP family: desired and actual LRPs, stop requests, cells and domains.

mod cells;
pub(crate) mod desire;
mod domains;
mod handle;
mod leased;
pub(crate) mod pass;
mod plan;
mod rows;
pub(crate) mod rules;

pub use cells::Cells;
pub use domains::Domains;
pub use handle::Lrps;
use trimtab_schemas::Result;

use crate::core::Core;
use crate::tx::Tx;

impl Core {
    /// The handle for desired and actual LRPs and stop requests.
    pub fn lrps(&self) -> Lrps {
        Lrps { core: self.clone() }
    }

    /// The handle for cells.
    pub fn cells(&self) -> Cells {
        Cells { core: self.clone() }
    }

    /// The handle for domains.
    pub fn domains(&self) -> Domains {
        Domains { core: self.clone() }
    }

    /// A whole call that is one of this family's rules.
    async fn decide_lrp<T: Send + 'static>(
        &self,
        rule: impl FnMut(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.decide(&self.owners.lrps, rule).await
    }
}
