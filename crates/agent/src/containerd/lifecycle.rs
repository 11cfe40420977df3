//! Starts containers, and follows them to their ends.

use std::sync::Arc;
use std::time::Duration;

use engine::runtime::{CallError, Observation};
use engine::{CallKind, TASK_LABEL};
use model::{HealthStatus, Timestamp};
use rustix::mount::MountFlags;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status};

use super::api::{
    CreateTask, CreatedTask, Ended, One, Process, Result, Time, control, if_there, pair, refused,
};
use super::record::{Container, End, Run};
use super::{Host, classify, lock, names, rootfs, statistics};
use crate::runtime::{QUICK, SLOW};

const MOST_STARTING: usize = 8;
const SIGKILL: u32 = 9;
const WAIT_AGAIN_AFTER: Duration = Duration::from_millis(250);

impl Host {
    /// Takes up what an earlier agent left.
    pub(super) fn resume(self: &Arc<Self>, known: Vec<Arc<Container>>, orphans: Vec<String>) {
        let host = self.clone();
        let running = Vec::from_iter(known.iter().filter(|it| it.running().is_some()).cloned());
        tokio::spawn(async move {
            // A start that was cut short may hold an address that no file has, so new ones wait.
            let unstarted = known.iter().filter(|it| it.state.borrow().run.is_none());
            let discards = unstarted.map(|it| host.discard_task(&it.record.id));
            drop(timeout(QUICK, futures_util::future::join_all(discards)).await);
            host.starting.add_permits(MOST_STARTING);
            for container in &running {
                let _turn = container.turn.lock().await;
                drop(host.settle(container).await);
                host.follow(container);
            }
            for container in &known {
                drop(host.reap(container).await);
            }
            for id in orphans {
                drop(host.discard_task(&id).await.and(host.dismantle(&id).await));
            }
        });
    }

    pub(super) async fn inspect(&self, name: &str) -> Result<Option<Box<Observation>>> {
        let Some(container) = self.find(name) else {
            return match lock(&self.containers).contains_key(name) {
                true => Err(Status::unavailable("it is being created")),
                false => Ok(None),
            };
        };
        let _turn = container.turn.lock().await;
        self.settle(&container).await.map(|()| Some(container.observe().into()))
    }

    /// Brings our word that it runs in line with containerd's. The caller has its turn.
    async fn settle(&self, container: &Container) -> Result<()> {
        let Some(run) = container.running() else { return Ok(()) };
        let id = &container.record.id;
        let ask =
            async { if_there(self.api.call::<One<Process>>("Tasks/Get", pair(id, "")).await) };
        match self.watched(CallKind::Inspect, QUICK, ask).await? {
            None => self.finish(container, None, None).await,
            Some(One(it)) if it.status == Process::STOPPED => {
                self.finish(container, Some(it.exit_status), it.exited_at).await;
            }
            Some(One(it)) if it.status == Process::CREATED => {
                self.abandon(container, Some(&run)).await?
            }
            Some(_) => {}
        }
        Ok(())
    }

    pub(super) async fn start(self: &Arc<Self>, container: &Arc<Container>) -> Result<()> {
        // One that hangs, on an NFS mount for one, must not keep the others waiting for long.
        let (permit, mut work) =
            (self.starting.acquire().await, std::pin::pin!(self.start_now(container)));
        if let Ok(outcome) = timeout(QUICK, &mut work).await {
            return outcome;
        }
        drop(permit);
        work.await
    }

    async fn start_now(self: &Arc<Self>, container: &Arc<Container>) -> Result<()> {
        let _turn = container.turn.lock().await;
        self.settle(container).await?;
        if container.running().is_some() {
            return Ok(());
        }
        self.reap(container).await?;
        let outcome = self.launch(container).await;
        if let Err(CallError::Refused(why)) = outcome.as_ref().map_err(classify) {
            self.abandon(container, container.running().as_ref()).await?;
            drop(container.edit(|state| state.error = Some(why)));
        }
        self.follow(container);
        self.announce(container);
        outcome
    }

    async fn launch(&self, container: &Container) -> Result<()> {
        let (own, id) = (&container.record, &container.record.id);
        for other in &own.joins {
            self.get(other)?
                .pid()
                .ok_or_else(|| refused("the container that holds its namespaces is not running"))?;
        }
        if let Some(bytes) = own.shared_memory_bytes {
            let (path, flags) = (
                container.directory.join("shm"),
                MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
            );
            rootfs::unmount(&path);
            std::fs::create_dir_all(&path).map_err(refused)?;
            let options =
                std::ffi::CString::new(format!("mode=1777,size={bytes}")).map_err(refused)?;
            rustix::mount::mount("shm", &path, "tmpfs", flags, &*options).map_err(refused)?;
        }
        let output = own.log.uri(&self.directory, container)?;
        let create = || {
            let (stdout, stderr, rootfs) = (output.clone(), output.clone(), own.rootfs.clone());
            let task = CreateTask {
                container: id.clone(),
                rootfs,
                stdout,
                stderr,
                terminal: own.has_terminal,
            };
            self.watched(CallKind::Start, SLOW, self.api.call::<CreatedTask>("Tasks/Create", task))
        };
        let began = Instant::now();
        let pid = loop {
            match create().await {
                // An agent that died left it, or containerd is still undoing that agent's call.
                Err(error) if is_taken(&error) && began.elapsed() < QUICK => {
                    self.discard_task(id).await?;
                    sleep(WAIT_AGAIN_AFTER).await;
                }
                created => break created?.pid,
            }
        };
        let (address, bindings) = self.network.attach(container, pid).await?;
        let (started_at, health) = (Timestamp::now(), HealthStatus::Unknown);
        let run = Run { pid, started_at, address, bindings, health, failed_check: None, end: None };
        container.edit(|state| (state.run, state.error) = (Some(run), None)).map_err(refused)?;
        *container.is_reaped.lock().await = false;
        if let Some(address) = address {
            let address_of = |name: &str| self.find(name)?.running()?.address;
            names::write_hosts(container, address, address_of).map_err(refused)?;
        }
        // Others' namespaces are paths through it.
        let link = container.directory.join("proc");
        drop(std::fs::remove_file(&link));
        std::os::unix::fs::symlink(format!("/proc/{pid}"), link).map_err(refused)?;
        self.api.order("Tasks/Start", pair(id, "")).await
    }

    /// Undoes a start that did not happen.
    async fn abandon(&self, container: &Container, run: Option<&Run>) -> Result<()> {
        self.discard_task(&container.record.id).await?;
        if let Some(run) = run {
            self.network.detach(container, run).await;
            drop(container.edit(|state| state.run = None));
        }
        Ok(())
    }

    async fn discard_task(&self, id: &str) -> Result<()> {
        if self.api.order("Tasks/Kill", control(id, "", [SIGKILL, 1])).await.is_ok() {
            if_there(self.api.order("Tasks/Wait", pair(id, "")).await)?;
        }
        if_there(self.api.order("Tasks/Delete", id.to_owned()).await).map(drop)
    }

    fn follow(self: &Arc<Self>, container: &Arc<Container>) {
        let Some(run) = container.running() else { return };
        let (host, container) = (self.clone(), container.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = host.await_exit(&container, &run) => drop(host.reap(&container).await),
                () = host.check_health(&container, &run) => {}
            }
        });
    }

    async fn await_exit(&self, container: &Container, run: &Run) {
        let is_current = || {
            container
                .running()
                .is_some_and(|it| (it.pid, it.started_at) == (run.pid, run.started_at))
        };
        while is_current() {
            let ended = self.api.call::<Ended>("Tasks/Wait", pair(&container.record.id, "")).await;
            if ended.is_err() {
                sleep(WAIT_AGAIN_AFTER).await;
            }
            let _turn = container.turn.lock().await;
            match ended {
                _ if !is_current() => {}
                Ok(it) => self.finish(container, Some(it.exit_status), it.exited_at).await,
                Err(_) => drop(self.settle(container).await),
            }
        }
    }

    /// Its ports are free before anybody hears of its end.
    async fn finish(&self, container: &Container, code: Option<u32>, at: Option<Time>) {
        let Some(run) = container.running() else { return };
        let at =
            at.map(|Time(seconds, nanos)| Timestamp(seconds * 1000 + i64::from(nanos) / 1_000_000));
        let end = End {
            code,
            at: at.filter(|at| at.0 > 0).unwrap_or_else(Timestamp::now),
            out_of_memory: statistics::has_run_out_of_memory(
                self.cgroups,
                &container.record.cgroup,
            ),
        };
        self.network.detach(container, &run).await;
        if let Err(error) = container.edit(|state| state.run = Some(Run { end: Some(end), ..run }))
        {
            tracing::warn!(container = container.record.name, "cannot store its exit: {error}");
        }
        self.announce(container);
    }

    /// Deletes the task of one that has exited, which ends its shim and its scribe.
    pub(super) async fn reap(&self, container: &Container) -> Result<()> {
        let mut is_reaped = container.is_reaped.lock().await;
        let has_ended = container.state.borrow().run.as_ref().is_some_and(|run| run.end.is_some());
        if has_ended && !*is_reaped {
            if_there(self.api.order("Tasks/Delete", container.record.id.clone()).await)?;
            rootfs::unmount(&container.directory.join("shm"));
            *is_reaped = true;
        }
        Ok(())
    }

    pub(super) fn announce(&self, container: &Container) {
        if let Some(task) = container.record.labels.get(TASK_LABEL) {
            drop(self.changes.send(Some(task.clone())));
        }
    }

    pub(super) async fn stop(&self, container: &Container, grace: Duration) -> Result<()> {
        // A start that is under way comes first.
        drop(container.turn.lock().await);
        let mut state = container.state.subscribe();
        for (signal, patience) in [(container.record.stop_signal, grace), (SIGKILL, SLOW)] {
            if container.running().is_none() {
                return Ok(());
            }
            if_there(
                self.api.order("Tasks/Kill", control(&container.record.id, "", [signal, 0])).await,
            )?;
            let ended = state.wait_for(|it| it.run.as_ref().is_none_or(|run| run.end.is_some()));
            if timeout(patience, ended).await.is_ok() {
                return Ok(());
            }
        }
        Err(Status::deadline_exceeded("it has outlived SIGKILL"))
    }

    pub(super) async fn remove(&self, name: &str) -> Result<()> {
        let Some(container) = self.find(name) else { return self.inspect(name).await.map(drop) };
        let (_turn, id) = (container.turn.lock().await, &container.record.id);
        self.reap(&container).await?;
        if !*container.is_reaped.lock().await {
            self.discard_task(id).await?;
            self.finish(&container, Some(128 + SIGKILL), None).await;
        }
        container.disown();
        self.dismantle(id).await?;
        lock(&self.containers).retain(|_, it| it.as_ref().is_none_or(|it| it.record.id != *id));
        self.announce(&container);
        Ok(())
    }
}

fn is_taken(error: &Status) -> bool {
    error.code() == Code::AlreadyExists || error.message().contains("file exists")
}
