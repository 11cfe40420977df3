//! What the rest of the agent may ask, each with its deadline.

use std::sync::Arc;
use std::time::Duration;

use aws::exec::Order;
use engine::runtime::{Call, Image, ImageCall, Outcome, ResourceCall};
use engine::{CallKind, ImageReference, Sign};
use futures_util::future::{BoxFuture, ready};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::sync::broadcast;

use super::api::{Result, control, if_there, refused};
use super::{Containerd, Host, classify, exec, lock, log, statistics, within};
use crate::config::Login;
use crate::runtime::{
    Answer, Details, Inspector, Process, QUICK, Records, Runtime, SLOW, Streams, Used, Vitals,
};

const PROBE_DEADLINE: Duration = Duration::from_secs(2);

impl Containerd {
    /// The work goes on past its deadline, since half of it would leave a container in pieces.
    fn apart<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        deadline: Duration,
        work: impl FnOnce(Arc<Host>) -> F,
    ) -> Answer<'_, T> {
        let work = work(self.0.clone());
        let joined = async { tokio::spawn(work).await.map_err(refused)? };
        answer(deadline, joined)
    }
}

impl Runtime for Containerd {
    fn call<'a>(&'a self, container: &'a str, call: &'a Call) -> Answer<'a, Outcome> {
        let deadline = match call {
            Call::Inspect => QUICK * 2,
            Call::Stop { grace } => *grace + QUICK * 3,
            _ => SLOW,
        };
        let (name, call) = (container.to_owned(), call.clone());
        self.apart(deadline, async move |host| {
            match call {
                Call::Create(request) => {
                    return host.create(&name, *request).await.map(|id| Outcome::Created { id });
                }
                Call::Inspect => return host.inspect(&name).await.map(Outcome::Inspected),
                Call::Start => host.start(&host.get(&name)?).await,
                Call::Stop { grace } => host.stop(&*host.get(&name)?, grace).await,
                Call::Remove => host.remove(&name).await,
            }
            .and(Ok(Outcome::Done))
        })
    }

    fn resource<'a>(&'a self, call: &'a ResourceCall) -> Answer<'a, ()> {
        answer(SLOW, self.0.resource(call))
    }

    fn image<'a>(
        &'a self,
        image: &'a ImageReference,
        call: &'a ImageCall,
        login: Option<&'a Login>,
    ) -> Answer<'a, Option<Image>> {
        self.0.images.call(image, call, login).map(|it| it.map_err(|why| classify(&why))).boxed()
    }

    fn watch(&self) -> Answer<'_, BoxStream<'_, String>> {
        let changes = self.0.changes.subscribe();
        let changes = stream::unfold(changes, async |mut it| Some((it.recv().await.ok()??, it)));
        answer(QUICK, self.0.api.order("Version/Version", ()).map(|it| it.and(Ok(changes.boxed()))))
    }
}

impl Vitals for Containerd {
    fn signs(&self) -> broadcast::Receiver<Sign> {
        self.0.signs.subscribe()
    }

    fn probe(&self) -> BoxFuture<'_, ()> {
        let ask = self.0.api.order("Containers/Get", "probe".to_owned()).map(if_there);
        self.0.watched(CallKind::List, PROBE_DEADLINE, ask).map(drop).boxed()
    }
}

impl Inspector for Containerd {
    fn describe<'a>(&'a self, container: &'a str) -> Answer<'a, Option<Details>> {
        ready(Ok(self.0.find(container).map(|it| it.details()))).boxed()
    }

    fn statistics<'a>(&'a self, container: &'a str) -> Answer<'a, Vec<Value>> {
        answer(QUICK, async {
            Ok(statistics::samples(self.0.cgroups, &*self.0.get(container)?).await)
        })
    }

    fn usage<'a>(&'a self, container: &'a str) -> Answer<'a, Option<Used>> {
        let running = self.0.find(container).filter(|it| it.pid().is_some());
        ready(Ok(running.and_then(|it| statistics::used(self.0.cgroups, &it.record.cgroup))))
            .boxed()
    }
}

impl Streams for Containerd {
    fn output<'a>(&'a self, container: &'a str, since: i64, follow: bool) -> Answer<'a, Records> {
        answer(QUICK * 2, async move {
            let own = self.0.get(container)?;
            // That waits for its last lines to be written.
            self.0.reap(&own).await?;
            log::read(&own, since, follow)
        })
    }

    fn execute<'a>(&'a self, container: &'a str, order: &'a Order) -> Answer<'a, Process> {
        answer(QUICK, async {
            let (own, user) = (self.0.get(container)?, order.user.as_deref());
            let (execution, process) =
                exec::start(&self.0.api, &own, &order.command, user, order.terminal).await?;
            lock(&self.0.executions).insert(process.id.clone(), execution);
            Ok(process)
        })
    }

    fn resize<'a>(&'a self, process: &'a str, columns: u16, rows: u16) -> Answer<'a, ()> {
        let container = lock(&self.0.executions).get(process).map(|it| it.container.clone());
        let size = control(&container.unwrap_or_default(), process, [columns, rows].map(u32::from));
        answer(QUICK, self.0.api.order("Tasks/ResizePty", size))
    }

    fn exit_code<'a>(&'a self, process: &'a str) -> Answer<'a, i32> {
        let execution = lock(&self.0.executions).remove(process);
        answer(QUICK, async { execution.ok_or_else(|| refused("No such process"))?.exit().await })
    }

    fn hang_up<'a>(&'a self, process: &'a str) -> Answer<'a, ()> {
        let execution = lock(&self.0.executions).remove(process);
        execution.inspect(|it| it.signal(rustix::process::Signal::HUP));
        ready(Ok(())).boxed()
    }
}

fn answer<'a, T: 'a>(
    deadline: Duration,
    work: impl Future<Output = Result<T>> + Send + 'a,
) -> Answer<'a, T> {
    within(deadline, work).map(|it| it.map_err(|why| classify(&why))).boxed()
}
