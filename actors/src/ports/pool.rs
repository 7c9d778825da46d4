//! The rules of a pool of ports, wherever it is kept.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use trimtab_schemas::check::{Checks, quoted};
use trimtab_schemas::{Error, ErrorCode, Result};

/// What a holder asks for.
#[derive(Clone)]
pub(crate) enum Wish {
    Any {
        count: usize,
        contiguous: bool,
    },
    /// Ascending.
    These(Vec<u16>),
}

impl Wish {
    pub(super) fn these(ports: &[u16]) -> Self {
        Self::These(BTreeSet::from_iter(ports).into_iter().copied().collect())
    }

    /// With empty names, strangers would share one owner and so one port.
    pub(crate) fn check(&self, owner: &str, holder: &str) -> Result<()> {
        Checks::default()
            .typed(ErrorCode::InvalidRequest)
            .require(!owner.is_empty(), "ref_id", "must not be empty")
            .require(!holder.is_empty(), "id", "must not be empty")
            .require(!matches!(self, Self::Any { count: 0, .. }), "count", "must be at least 1")
            .require(!matches!(self, Self::These(ports) if ports.contains(&0)), "ports", "must each be 1 to 65535")
            .finish()
    }

    pub(super) fn is_for_nothing(&self) -> bool {
        matches!(self, Self::These(ports) if ports.is_empty())
    }

    /// Fails with `ShapeMismatch` unless the ports that an owner has already are what is asked for.
    pub(super) fn must_fit(&self, owner: &str, owned: &[u16]) -> Result<()> {
        let fits = match self {
            Self::Any { count, contiguous } => {
                owned.len() == *count && (!contiguous || owned.windows(2).all(|pair| pair[1] - pair[0] == 1))
            }
            Self::These(ports) => ports == owned,
        };
        let cause = || format!("{} already owns other ports than those asked for", quoted(owner));
        if fits { Ok(()) } else { Err(Error::new(ErrorCode::ShapeMismatch, cause())) }
    }
}

/// The runs of free ports, ascending; some are empty. The numbers are wide so that one can end after 65535.
///
/// `taken` must ascend, within `range`.
pub(super) fn gaps(range: RangeInclusive<u16>, taken: impl Iterator<Item = u16>) -> impl Iterator<Item = Range<u32>> {
    let ends = taken.map(u32::from).chain([u32::from(*range.end()) + 1]);
    ends.scan(u32::from(*range.start()), |start: &mut u32, end: u32| Some(std::mem::replace(start, end + 1)..end))
}

/// The lowest `count` free ports, or the lowest unbroken run of them.
pub(super) fn lowest(gaps: impl Iterator<Item = Range<u32>>, count: usize, contiguous: bool) -> Result<Vec<u16>> {
    let usable = gaps.filter(|gap| !contiguous || gap.len() >= count);
    let ports: Vec<u16> = usable.flatten().take(count).filter_map(|port| port.try_into().ok()).collect();
    if ports.len() < count { Err(Error::new(ErrorCode::RangeFull, "range full")) } else { Ok(ports) }
}

pub(super) fn in_use(port: u16) -> Error {
    Error::new(ErrorCode::PortInUse, format!("port {port} has another owner"))
}
