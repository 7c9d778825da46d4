//! A dry run of a manifest: the real calls, made in order on a private copy of the store.

use std::any::Any;
use std::borrow::Cow;
use std::cell::LazyCell;
use std::net::IpAddr;
use std::time::Instant;

use serde_json::json;
use trimtab_engine::Snapshot;
use trimtab_schemas::stored::Key;
use trimtab_schemas::template::{self, ServiceRef};
use trimtab_schemas::{
    Applied, Capability, CellRegistration, Described, DesiredLrp, Effect, ErrorCode, Interpreter, Manifest, Object,
    Precondition, Preview, Result, Task, type_id, with_record,
};

use crate::lrp::rules::secrets::version_of;
use crate::lrp::rules::update::STICKY_GAP;
use crate::lrp::webhooks::Webhooks;
use crate::object::served_kinds;
use crate::traffic::Obstacles;
use crate::{Families, Served};

impl Families {
    /// Says what applying each document would do. One that would be refused is left out of what the next ones see.
    ///
    /// Scripts can make it slow, so after half a call's time it answers for the documents that it has reached.
    pub async fn dry_run(&self, documents: &[Manifest]) -> Result<Vec<Preview>> {
        let (copy, mut previews) = (Self { core: self.core.dry_run().await? }, Vec::new());
        let (started, limit) = (Instant::now(), self.core.settings.timing.call_timeout / 2);
        for document in documents {
            previews.push(with_record!(document, {
                Manifest::Interpreter(given) => interpreter(&copy, given).await,
                Manifest::Object(given) => object(&copy, given).await,
            } given => described(&copy, &**given).await)?);
            if started.elapsed() > limit {
                return Ok(previews);
            }
            // Few of these calls wait for anything, and a long manifest must not hold up the caller's other tasks.
            tokio::task::consume_budget().await;
        }
        // A service may come later in the manifest than its users.
        let snapshot = copy.core.current().await?;
        let (mut obstacles, mut served) =
            (LazyCell::new(|| Obstacles::new(&snapshot)), LazyCell::new(|| served_kinds(&snapshot)));
        for (document, preview) in documents.iter().zip(&mut previews) {
            let lrp = match document {
                Manifest::DesiredLrp(lrp) => {
                    preview.warnings.extend(self.core.controller::<Webhooks>().refusals(lrp));
                    Cow::Borrowed(&**lrp)
                }
                Manifest::Task(task) => Cow::Owned(task.as_process()),
                Manifest::Route(route) => {
                    preview.warnings.extend(obstacles.of(&route.key()));
                    continue;
                }
                // Each kind is warned of once.
                Manifest::Object(object) if served.insert(type_id(object.key.api_version(), object.key.kind())) => {
                    preview.warnings.push(object.key.only_stored());
                    continue;
                }
                _ => continue,
            };
            preview.warnings.extend(lrp.services_used().iter().filter_map(|service| lack_of(&snapshot, service)));
            preview.warnings.extend(out_of_reach(&snapshot, &lrp));
        }
        Ok(previews)
    }
}

/// Why a container will not reach a service in its arguments or variables. An address in a file may only be for show.
fn out_of_reach(snapshot: &Snapshot, lrp: &DesiredLrp) -> Option<String> {
    let name = template::services_in(template::action_texts(&lrp.actions)).pop_first()?.name;
    let is_loopback = |host: &str| host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    let mut cells = snapshot.all::<CellRegistration>().peekable();
    let is_shut_out = lrp.capabilities().contains(&Capability::Containers)
        && cells.peek().is_some()
        && cells.all(|cell| cell.host.as_deref().is_some_and(is_loopback));
    is_shut_out.then(|| {
        format!(
            "a container cannot reach the service {name} at a loopback address, which is all that the cells have; give \
             them another --host, such as Docker's bridge at 172.17.0.1"
        )
    })
}

/// Why a service will have no address.
fn lack_of(snapshot: &Snapshot, ServiceRef { name, port }: &ServiceRef) -> Option<String> {
    let cause = match snapshot.get::<DesiredLrp>(&Key::Desired(name.as_str().into())).ok()? {
        None => "no process has that name".to_owned(),
        Some(lrp) => lrp.lack_of_port(port.map(u64::from))?,
    };
    Some(format!("the service {name} will have no address, since {cause}"))
}

async fn described<T: Served + 'static>(copy: &Families, given: &T) -> Result<Preview> {
    let before = T::get(copy, &given.ids()).await;
    let put = given.put(copy, Precondition::None).await;
    let (old, new) =
        (before.as_ref().ok().and_then(as_process), put.as_ref().ok().and_then(|it| as_process(&it.record)));
    let is_new_version = old.zip(new).is_some_and(|(old, new)| old.version != new.version);
    let mut warnings = Vec::from_iter(new.filter(|_| is_new_version).and_then(|new| new.updating()?.warning.clone()));
    // Nothing in the document could avoid that, so it must not fail `apply --strict`.
    warnings.retain(|warning| warning != STICKY_GAP);
    let of_task = (given as &dyn Any).downcast_ref::<Task>().map(Task::as_process);
    let snapshot = copy.core.current().await?;
    let needed = new.or(of_task.as_ref()).into_iter().flat_map(DesiredLrp::secrets_needed);
    let missing = needed.filter(|value| version_of(&snapshot, value).is_none());
    warnings.extend(missing.map(|value| format!("the secret {value} is not set, so nothing will start until it is")));
    let preview = preview(before, put, |record| Described::as_given(&record).into_manifest())?;
    Ok(Preview { warnings, ..preview })
}

fn as_process<T: 'static>(record: &T) -> Option<&DesiredLrp> {
    (record as &dyn Any).downcast_ref()
}

async fn interpreter(copy: &Families, given: &Interpreter) -> Result<Preview> {
    let before = copy.objects().get_interpreter(given.name()).await;
    preview(before, copy.objects().put_interpreter(given).await, |mut interpreter| {
        interpreter.tag = None;
        Manifest::Interpreter(Box::new(interpreter))
    })
}

async fn object(copy: &Families, given: &Object) -> Result<Preview> {
    let before = copy.objects().get(&given.key).await;
    preview(before, copy.objects().put(&given.document).await, |object| Manifest::Object(Box::new(object)))
}

fn preview<T>(before: Result<T>, put: Result<Applied<T>>, as_manifest: impl Fn(T) -> Manifest) -> Result<Preview> {
    let before = before.ok().map(|record| json!(as_manifest(record)));
    match put {
        Ok(Applied { effect: Effect::Unchanged, .. }) if before.is_some() => {
            Ok(Preview { after: before.clone(), before, ..Preview::default() })
        }
        Ok(applied) => Ok(Preview { before, after: Some(json!(as_manifest(applied.record))), ..Preview::default() }),
        // These say nothing of the document.
        Err(error) if matches!(error.code(), ErrorCode::Unavailable | ErrorCode::Overloaded) => Err(error),
        Err(error) => Ok(Preview { before, error: Some(error), ..Preview::default() }),
    }
}
