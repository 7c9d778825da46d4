//! Interpreters and users' objects.

use hyper::Method;
use serde_json::{Value, json};
use trimtab_schemas::check::{Validate, checked_dotted_id};
use trimtab_schemas::{ObjectWrite, type_id};

use super::Client;
use super::transport::Repeat::{self, Once, Read};
use super::transport::Request;
use crate::{
    Applied, InterpretRequest, Interpretation, Interpreter, Listing, Object, ObjectKey, Observation, Precondition,
    Query, Result,
};

fn interpreter(repeat: Repeat, method: Method, name: &str) -> Result<Request> {
    Ok(Request::new(repeat, method, &["interpreters", checked_dotted_id("name", name)?]))
}

fn object(repeat: Repeat, method: Method, key: &ObjectKey, rest: &[&str]) -> Result<Request> {
    key.validate()?;
    let id = type_id(key.api_version(), key.kind());
    Ok(Request::new(repeat, method, &[&["objects", &id, key.namespace(), key.name()], rest].concat()))
}

/// Interpreters and users' objects.
impl Client {
    /// Registers an interpreter, in place of any of its name.
    pub async fn put_interpreter(&self, interpreter: &Interpreter) -> Result<Applied<Interpreter>> {
        self.put_interpreter_if(interpreter, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn put_interpreter_if(
        &self,
        document: &Interpreter,
        precondition: Precondition,
    ) -> Result<Applied<Interpreter>> {
        document.validate()?;
        self.apply(interpreter(Once, Method::PUT, document.name())?.json(document).only_if(precondition)).await
    }

    /// Deletes an interpreter, and says whether there was one.
    pub async fn delete_interpreter(&self, name: &str) -> Result<bool> {
        self.delete_interpreter_if(name, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn delete_interpreter_if(&self, name: &str, precondition: Precondition) -> Result<bool> {
        self.remove(interpreter(Once, Method::DELETE, name)?.only_if(precondition)).await
    }

    /// One interpreter.
    pub async fn get_interpreter(&self, name: &str) -> Result<Interpreter> {
        self.call(interpreter(Read, Method::GET, name)?).await
    }

    /// Interpreters.
    pub async fn list_interpreters(&self, query: &Query) -> Result<Listing<Interpreter>> {
        self.call(Request::get(&["interpreters"]).query(query)).await
    }

    /// Runs one operation with the stored scripts.
    pub async fn interpret(&self, request: &InterpretRequest) -> Result<Interpretation> {
        self.call(Request::new(Read, Method::POST, &["interpret"]).json(request)).await
    }

    /// Creates an object, or applies a document over it.
    pub async fn put_object(&self, document: &Value) -> Result<Applied<Object>> {
        self.put_object_if(document, Precondition::None).await
    }

    /// The same, as a compare-and-swap. With a tag, `Retain` does not run.
    pub async fn put_object_if(&self, document: &Value, precondition: Precondition) -> Result<Applied<Object>> {
        self.apply(object(Once, Method::PUT, &ObjectKey::of(document)?, &[])?.json(document).only_if(precondition))
            .await
    }

    /// Stores a document as it is, with its owner and finalizers.
    #[doc(hidden)]
    pub async fn write_object(&self, write: &ObjectWrite, precondition: Precondition) -> Result<Applied<Object>> {
        self.apply(
            object(Once, Method::PUT, &ObjectKey::of(&write.document)?, &["record"])?.json(write).only_if(precondition),
        )
        .await
    }

    /// Has `ReviseReplica` write a count into an object.
    pub async fn scale_object(&self, key: &ObjectKey, replicas: u32) -> Result<Applied<Object>> {
        self.apply(object(Once, Method::POST, key, &["scale"])?.json(&json!({"replicas": replicas}))).await
    }

    /// Says what a reporter sees of an object.
    pub async fn report_object(&self, key: &ObjectKey, observation: &Observation) -> Result<Applied<Object>> {
        observation.validate()?;
        self.apply(object(Once, Method::PUT, key, &["reports", &observation.reporter])?.json(observation)).await
    }

    /// Takes a reporter's report back.
    pub async fn withdraw_object_report(&self, key: &ObjectKey, reporter: &str) -> Result<Applied<Object>> {
        self.apply(object(Once, Method::DELETE, key, &["reports", checked_dotted_id("reporter", reporter)?])?).await
    }

    /// Deletes an object, and says whether there was one.
    pub async fn delete_object(&self, key: &ObjectKey) -> Result<bool> {
        self.delete_object_if(key, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn delete_object_if(&self, key: &ObjectKey, precondition: Precondition) -> Result<bool> {
        self.remove(object(Once, Method::DELETE, key, &[])?.only_if(precondition)).await
    }

    /// One object.
    pub async fn get_object(&self, key: &ObjectKey) -> Result<Object> {
        self.call(object(Read, Method::GET, key, &[])?).await
    }

    /// Objects.
    pub async fn list_objects(&self, query: &Query) -> Result<Listing<Object>> {
        self.call(Request::get(&["objects"]).query(query)).await
    }
}
