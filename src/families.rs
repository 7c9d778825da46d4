//! Each family's names, gathered in a module. The crate's root has them all too.

/// Desired and actual long-running processes, the cells that run them, their logs, stop requests and domains.
pub mod lrp {
    pub use trimtab_actors::{Cells, Domains, LogStream, Logs, Lrps};
    pub use trimtab_schemas::{
        ActualLrp, ActualState, Capability, Cell, CellRegistration, DRAINING_TAINT, DesiredLrp, Domain, EndCause,
        Ending, Evacuation, Gang, Home, Instance, InstanceEnd, InstancePhase, InstanceReport, LeaveCause, Liveness,
        LogConfig, LogLine, LogQuery, LogRequest, PortMapping, PortName, Portion, Presence, ProcessVersion, Readiness,
        ReportReceipt, RestartPolicy, Retry, RunReport, ScaledBy, SdkAction, SdkCall, ServerTemplate, SlotId,
        StopRequest, Strategy, Taint, Unrouting, UpdatePhase, UpdatePolicy, UpdateStatus,
    };
}

/// Work that runs to completion, once or on a schedule.
pub mod task {
    pub use trimtab_actors::Tasks;
    pub use trimtab_schemas::{Schedule, Task, TaskAttempt, TaskStart, TaskState};
}

/// Values that are stored encrypted, and their keys.
pub mod secret {
    pub use trimtab_actors::{SecretKeys, Secrets};
    pub use trimtab_schemas::Secret;
}

/// Ranges of host ports, and each cell's pools.
pub mod ports {
    pub use trimtab_actors::{Allocator, MinMaxAllocator, Ports};
    pub use trimtab_schemas::{HeldPort, PortHolding, PortPool, PortRange};
}

/// Game servers, their allocation to matches, and the policies that size their fleets.
pub mod game_server {
    pub use trimtab_actors::GameServers;
    pub use trimtab_schemas::{
        Allocation, AllocationOrder, AllocationRequest, Availability, Condition, ConditionStatus, Constraint,
        ConstraintCause, ConstraintType, Container, ContainerRestart, Counter, CounterAction, CounterUpdate,
        GameServer, HealthCheck, Ingress, ListAction, PORT_RANGE_TYPE, PORT_TYPE, PortPolicy, PortSpan, Priority,
        Protocol, Scheduling, ServerPort, ServerSelector, ServerSpec, ServerState, ServerStatus, ServerUpdate,
        StateReason, TO_BE_DELETED_TAINT, TallyActions, TallyBounds, TallyKind, ValueList, Workload, WorkloadPhase,
        WorkloadReport,
    };
    pub use trimtab_schemas::{
        Autoscale, AutoscaleStatus, BufferPolicy, ChainEntry, RoomPolicy, ScheduledPolicy, WebhookAnswer, WebhookPolicy,
    };
}

/// Scheduling units: groups, their members, and binding them all or none.
pub mod unit {
    pub use trimtab_actors::{UnitConfig, UnitSnapshot, Units};
    pub use trimtab_schemas::{
        Assumption, Binding, Group, GroupPhase, Member, Place, Placement, RoleCounts, SchedulingStatus, Unit, UnitKey,
        UnitStatus,
    };
}

/// Users' own kinds as documents, and the scripts that interpret them.
pub mod object {
    pub use trimtab_actors::Objects;
    pub use trimtab_schemas::{
        Component, Dependency, Health, InterpretRequest, Interpretation, Interpreter, InterpreterSet, NodeClaim,
        Object, ObjectKey, Observation, Operation, Owner, Requirements, StatusItem,
    };
}

/// Routes, rollouts and the routers that carry them out.
pub mod traffic {
    pub use trimtab_actors::{Router, Traffic};
    pub use trimtab_schemas::{
        CanaryScale, Destination, HeaderMatch, HeaderRule, Judgement, MirrorMatch, MirrorRule, NamedRouter,
        OpenshiftTrafficRouting, Pause, ProcessSize, Publication, Resolution, Rollout, RolloutPhase, RolloutStatus,
        Route, RouteBackend, RouteRule, Split, Step, StepDuration, StringMatch, Verdict, Verification,
    };
}
