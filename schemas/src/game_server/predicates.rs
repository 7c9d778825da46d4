//! Questions about a game server, and small edits to a copy of one.

use super::{
    Availability, ConditionStatus, Constraint, ConstraintCause, ConstraintType, Container, GameServer, IN_PLACE_FLAG,
    PORT_RANGE_TYPE, PORT_TYPE, PORTS_FLAG, PortPolicy, Protocol, SCHEMA_VERSION, Scheduling, ServerState,
};
use crate::check::quoted;
use crate::{Error, ErrorCode, Result, Timestamp};

impl GameServer {
    /// Of conditions with one name, the last counts.
    pub(super) fn passes<'g>(&self, gates: impl IntoIterator<Item = &'g String>) -> bool {
        let last = |gate: &String| self.status.conditions.iter().rfind(|condition| condition.name == *gate);
        gates.into_iter().all(|gate| last(gate).is_some_and(|condition| condition.status == ConditionStatus::True))
    }

    fn is_flagged(&self, flag: &str) -> bool {
        self.annotations.get(flag).is_some_and(|text| text == "true")
    }

    /// Its state is unset, `Starting` or `Unknown`.
    pub fn is_before_running(&self) -> bool {
        matches!(self.status.state, None | Some(ServerState::Starting | ServerState::Unknown))
    }

    /// Its state is `Exited` or `Failed`.
    pub fn is_stopped(&self) -> bool {
        matches!(self.status.state, Some(ServerState::Exited | ServerState::Failed))
    }

    /// It is stopped, or has a deletion time.
    pub fn is_being_deleted(&self) -> bool {
        self.deletion_time.is_some() || self.is_stopped()
    }

    /// Its readiness gates pass, whatever its state.
    pub fn is_ready(&self) -> bool {
        self.passes(&self.spec.readiness_gates)
    }

    /// It has readiness gates.
    pub fn is_readiness_exist(&self) -> bool {
        !self.spec.readiness_gates.is_empty()
    }

    /// It has deletable gates.
    pub fn is_deletable_exist(&self) -> bool {
        !self.spec.deletable_gates.is_empty()
    }

    /// Its deletable gates pass, and it is not being updated in place.
    pub fn is_deletable(&self) -> bool {
        !self.is_in_place_updating() && self.passes(&self.spec.deletable_gates)
    }

    /// It is deletable, and has gates that say so.
    pub fn is_deletable_with_gates(&self) -> bool {
        self.is_deletable_exist() && self.is_deletable()
    }

    /// Its image may be swapped: it does not run yet, or it is flagged and its deletable gates pass.
    pub fn can_in_place_updating(&self) -> bool {
        !self.is_being_deleted()
            && (self.is_before_running() || (self.is_in_place_updating() && self.passes(&self.spec.deletable_gates)))
    }

    /// Some `NotInService` constraint is effective.
    pub fn is_out_of_service(&self) -> bool {
        self.spec.constraints.iter().any(Constraint::is_out_of_service)
    }

    /// The in-place flag is on.
    pub fn is_in_place_updating(&self) -> bool {
        self.is_flagged(IN_PLACE_FLAG)
    }

    /// The ports flag is on: it holds its host ports.
    pub fn is_dynamic_port_allocated(&self) -> bool {
        self.is_flagged(PORTS_FLAG)
    }

    /// Some port has the policy `LoadBalancer`. An unset policy does not count.
    pub fn is_load_balancer_port_exist(&self) -> bool {
        self.spec.ports.iter().any(|port| port.policy == Some(PortPolicy::LoadBalancer))
    }

    /// Allocation may choose it, if a selector asks for its labels and availability.
    pub fn is_candidate(&self) -> bool {
        self.misfit().is_none()
    }

    /// Its match stays open to joins, though its fleet is replacing it or wants fewer servers.
    pub(super) fn is_kept_open(&self) -> bool {
        let is_the_fleets = |constraint: &Constraint| constraint.cause == Some(ConstraintCause::Fleet);
        self.spec.keep_open
            && self.status.availability == Availability::Allocated
            && self.annotations.get(Self::DRAINING).is_some_and(|cause| cause == "update" || cause == "scale")
            && self.spec.constraints.iter().filter(|constraint| constraint.is_out_of_service()).all(is_the_fleets)
    }

    /// [`PORT_TYPE`] or [`PORT_RANGE_TYPE`], for the shape of the first Dynamic entry.
    pub fn port_type(&self) -> Option<&'static str> {
        let first = self.spec.ports.iter().find(|port| port.policy == Some(PortPolicy::Dynamic))?;
        Some(if first.container_port_range.is_some() { PORT_RANGE_TYPE } else { PORT_TYPE })
    }

    /// The position and value of the first container with that name, or `ContainerNotFound`.
    pub fn find_container(&self, name: &str) -> Result<(usize, &Container)> {
        self.spec.containers.iter().enumerate().find(|(_, container)| container.name == name).ok_or_else(|| {
            let cause = format!("has no container named {}", quoted(name));
            Error::invalid("spec.containers", cause).with_code(ErrorCode::ContainerNotFound)
        })
    }

    /// Stores `text` as the in-place flag, which is on only for `true`. A stored server's flag is the reconciler's.
    pub fn set_in_place_updating_status(&mut self, text: &str) {
        self.annotations.insert(IN_PLACE_FLAG.to_owned(), text.to_owned());
    }

    /// Overwrites the first `NotInService` constraint with a new one, or appends one.
    pub fn add_not_in_service_constraint(&mut self, now: Timestamp) {
        let new = Constraint::not_in_service_constraint(now);
        match self.spec.constraints.iter_mut().find(|old| old.kind == ConstraintType::NotInService) {
            Some(old) => *old = new,
            None => self.spec.constraints.push(new),
        }
    }

    /// Writes the schema version, adds the store's finalizer once, and fills in unset policies, protocols and scheduling.
    pub fn apply_defaults(&mut self) {
        self.annotations.insert(SCHEMA_VERSION.0.to_owned(), SCHEMA_VERSION.1.to_owned());
        if !self.finalizers.iter().any(|finalizer| finalizer == Self::FINALIZER) {
            self.finalizers.push(Self::FINALIZER.to_owned());
        }
        for port in &mut self.spec.ports {
            port.policy.get_or_insert(PortPolicy::LoadBalancer);
            port.protocol.get_or_insert(Protocol::Udp);
        }
        self.spec.scheduling.get_or_insert(Scheduling::MostAllocated);
    }
}

/// For the reconciler.
#[doc(hidden)]
impl GameServer {
    /// Fails if a matchmaker holds it. A server that allocates itself uses its own name as the key.
    pub fn must_be_unmatched(&self) -> Result<()> {
        match self.status.request_keys.iter().all(|key| *key == self.name) {
            true => Ok(()),
            false => Err(Error::new(ErrorCode::Refused, format!("the game server {self} is Allocated to a match"))),
        }
    }

    pub fn is_ready_but_for(&self, ignored: &str) -> bool {
        self.passes(self.spec.readiness_gates.iter().filter(|gate| *gate != ignored))
    }

    pub fn clear_in_place_flag(&mut self) {
        self.annotations.remove(IN_PLACE_FLAG);
    }

    pub fn set_ports_flag(&mut self, on: bool) {
        match on {
            true => self.annotations.insert(PORTS_FLAG.to_owned(), "true".to_owned()),
            false => self.annotations.remove(PORTS_FLAG),
        };
    }
}
