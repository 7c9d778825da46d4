//! What a kind's scripts make of an object.

use serde_json::Value;
use trimtab_schemas::{
    Error, ErrorCode, Health, InterpretRequest, Interpretation, InterpreterSet, Object, ObjectKey, Observation,
    Operation, Result, StatusItem, look_alike,
};

use super::LuaPool;
use super::interpreters::versions;

/// The scripts of one kind.
pub(super) struct Scripts<'a> {
    pub(super) pool: &'a LuaPool,
    pub(super) set: InterpreterSet,
}

/// A limit or a rule of ours that a script's result breaks.
fn bad_result(operation: Operation, error: Error) -> Error {
    error.under("result").with_code(ErrorCode::ScriptBadResult).in_operation(operation.as_str())
}

/// A busy machine can cause a time-out, so that alone is worth another try.
pub(super) fn timed_out(object: &Object) -> bool {
    object.errors.iter().any(|error| error.code() == ErrorCode::ScriptTimeout)
}

impl Scripts<'_> {
    async fn ask(&self, request: InterpretRequest) -> Result<Interpretation> {
        if self.set.iter().next().is_none() {
            return Ok(Interpretation::default());
        }
        self.pool.interpret(&self.set, &request).await
    }

    fn script(&self, key: &ObjectKey, operation: Operation) -> Option<&str> {
        self.set.scripts(key.api_version(), key.kind(), operation).pop()
    }

    /// Whether `object` holds these scripts' answers already.
    pub(super) fn have_answered(&self, object: &Object) -> bool {
        object.interpreted_by == versions(&self.set) && !timed_out(object)
    }

    /// The whole object that a script returns, which must still be the one at `stored`.
    async fn rewritten(&self, stored: &Object, request: InterpretRequest) -> Result<Option<Object>> {
        let operation = request.operation;
        let Some(document) = self.ask(request).await?.object else { return Ok(None) };
        let document = if look_alike(&document, &stored.document) { stored.document.clone() } else { document };
        let new = Object::new(document).map_err(|error| bad_result(operation, error))?;
        if new.key != stored.key {
            return Err(bad_result(
                operation,
                Error::invalid("metadata", format!("must name {}, not {}", stored.key, new.key)),
            ));
        }
        Ok(Some(new))
    }

    /// None if the kind retains nothing.
    pub(super) async fn retain(&self, desired: &Object, stored: &Object) -> Result<Option<Object>> {
        let request = InterpretRequest::new(Operation::Retain, desired.document.clone());
        self.rewritten(stored, request.observed(stored.document.clone())).await
    }

    pub(super) async fn revise(&self, stored: &Object, replicas: i64) -> Result<Object> {
        let request = InterpretRequest::new(Operation::ReviseReplica, stored.document.clone()).replicas(replicas);
        self.rewritten(stored, request).await?.ok_or_else(|| {
            Error::new(
                ErrorCode::NotConfigured,
                format!("{} cannot be scaled: its kind has no replicaRevision script", stored.key),
            )
        })
    }

    async fn health(&self, key: &ObjectKey, document: &Value) -> Result<Health> {
        let Some(script) = self.script(key, Operation::InterpretHealth) else { return Ok(Health::Unknown) };
        Ok(if self.pool.interpret_health(script, document).await? { Health::Healthy } else { Health::Unhealthy })
    }

    /// A kind with no script for it reflects the copy's whole status.
    pub(super) async fn item(&self, key: &ObjectKey, observation: &Observation) -> Result<StatusItem> {
        let mut item =
            StatusItem::new(&observation.reporter).applied(observation.failure.is_none()).health(Health::Unknown);
        item.applied_message = observation.failure.clone().unwrap_or_default();
        if let Some(copy) = &observation.observed {
            let status = match self.script(key, Operation::InterpretStatus) {
                Some(script) => self.pool.reflect_status(script, copy).await?,
                None => copy["status"].clone(),
            };
            item.status = Some(status).filter(|status| !status.is_null());
            item.health = Some(self.health(key, copy).await?);
        }
        Ok(item)
    }

    /// Runs every script whose answer the record holds. One that fails marks the object, and the others still run.
    pub(super) async fn answer(&self, object: &mut Object, had_reports: bool) -> Result<()> {
        let outcomes = [
            self.aggregate(object, had_reports).await,
            self.count(object).await,
            self.list_dependencies(object).await,
            self.judge(object).await,
        ];
        object.errors = outcomes.into_iter().filter_map(Result::err).collect();
        object.interpreted_by = versions(&self.set);
        object.errors.iter().find(|error| !error.code().is_bad_input()).map_or(Ok(()), |ours| Err(ours.clone()))
    }

    async fn aggregate(&self, object: &mut Object, had_reports: bool) -> Result<()> {
        let script = self.script(&object.key, Operation::AggregateStatus);
        let Some(script) = script.filter(|_| had_reports || !object.reports.is_empty()) else { return Ok(()) };
        let mut result = self.pool.aggregate_status(script, &object.document, Some(&object.reports)).await?;
        let mut document = object.document.clone();
        match result.get_mut("status") {
            Some(status) => document["status"] = status.take(),
            None => drop(document.as_object_mut().and_then(|fields| fields.remove("status"))),
        }
        object.document =
            Object::new(document).map_err(|error| bad_result(Operation::AggregateStatus, error))?.document;
        Ok(())
    }

    async fn count(&self, object: &mut Object) -> Result<()> {
        object.replicas =
            self.ask(InterpretRequest::new(Operation::InterpretReplica, object.document.clone())).await?.replicas;
        Ok(())
    }

    async fn list_dependencies(&self, object: &mut Object) -> Result<()> {
        let answer = self.ask(InterpretRequest::new(Operation::InterpretDependency, object.document.clone())).await?;
        object
            .set_dependencies(answer.dependencies.unwrap_or_default())
            .map_err(|error| bad_result(Operation::InterpretDependency, error))
    }

    async fn judge(&self, object: &mut Object) -> Result<()> {
        let severity = |health: &Health| {
            [Health::Healthy, Health::Unknown, Health::Unhealthy].iter().position(|one| one == health)
        };
        let worst = object.reports.iter().map(|item| item.health.unwrap_or_default()).max_by_key(severity);
        object.health = worst.unwrap_or_default();
        if worst.is_none() && !object.document["status"].is_null() {
            object.health = self.health(&object.key, &object.document).await?;
        }
        Ok(())
    }
}
