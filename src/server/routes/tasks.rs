//! The routes of tasks, secrets and logs.

use hyper::Method;
use trimtab_schemas::LogBatch;

use super::{Route, resources, route};
use crate::server::admission::Class;
use crate::server::bodies::{Rotated, Taken, TaskPlace};
use crate::server::handlers::{backup, logs, tasks};
use crate::server::tokens::Role;
use crate::{InstanceReport, LogLine, LogQuery, Secret, Task, TaskStart};

pub(super) fn routes() -> Vec<Route> {
    vec![
        route(Method::POST, "/v1/tasks/{task_guid}/cancel", tasks::cancel)
            .is("cancel_task", "Stop a task for good, and keep its record")
            .deploys()
            .gives::<Task>(200),
        route(Method::POST, "/v1/tasks/{task_guid}/place", tasks::place)
            .is("place_task", "Give a task that waits an attempt on a cell, if that has room")
            .takes::<TaskPlace>()
            .gives::<Task>(200),
        route(Method::POST, "/v1/task-starts", tasks::start)
            .is("start_task", "Ask for permission to start an attempt")
            .also(&[Role::Cell])
            .takes::<TaskStart>()
            .gives_nothing(204),
        route(Method::POST, "/v1/task-reports", tasks::report)
            .is("report_task", "Say how an attempt is doing")
            .also(&[Role::Cell])
            .takes::<InstanceReport>()
            .gives_nothing(204),
        resources::list::<Secret>()
            .is("list_secrets", "List secrets, without their values")
            .only(&[Role::Admin])
            .deploys(),
        route(Method::GET, resources::one::<Secret>(), tasks::read_secret)
            .is("get_secret", "Read a secret's values; a cell gets those that the work placed on it names")
            .only(&[Role::Admin, Role::Cell])
            .logged()
            .of_tagged::<Secret>(),
        route(Method::PATCH, resources::one::<Secret>(), tasks::update_secret)
            .is("update_secret", "Set some values of a secret, and keep its others")
            .deploys()
            .takes::<Secret>()
            .gives::<Secret>(200)
            .gives::<Secret>(201),
        route(Method::POST, "/v1/rotate-secrets", tasks::rotate_secrets)
            .is("rotate_secrets", "Encrypt every secret with the first key")
            .gives::<Rotated>(200),
        route(Method::GET, "/v1/logs/{guid}", logs::read)
            .is(
                "read_logs",
                "Read the output of a process, a task or an instance; each line that is not empty is one LogLine",
            )
            .only(&[Role::Admin, Role::Deploy, Role::Logs])
            .class(Class::Log)
            .query::<LogQuery>()
            .gives_as::<LogLine>(backup::MEDIA_TYPE),
        route(Method::POST, "/v1/log-feeds/{cell_id}/{feed}", logs::feed)
            .is("feed_logs", "Send lines that this daemon has asked the cell for")
            .also(&[Role::Cell])
            .takes::<LogBatch>()
            .gives::<Taken>(200),
    ]
}
