//! A further process in a container, reached through named pipes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use engine::runtime::CallError;
use futures_util::future::{BoxFuture, Shared, ready};
use futures_util::{FutureExt, StreamExt, stream};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::{OpenOptions, Receiver};

use super::api::{self, Any, Api, Ended, Exec, One, Result, control, pair, refused};
use super::record::Container;
use super::user::User;
use super::{classify, new_id};
use crate::runtime::{Process, Record, Records};

const CANNOT_RUN: i32 = 126;
const BUFFER_BYTES: usize = 32 << 10;
/// After its exit, since what it left in the background may hold its output open for ever.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);

type Exit = Shared<BoxFuture<'static, Result<i32>>>;

/// Once this is dropped and the process has ended, containerd forgets it.
pub struct Execution {
    api: Api,
    pub container: String,
    id: String,
    pid: Option<Pid>,
    exit: Exit,
    pipes: PathBuf,
    /// A pipe that nobody has open loses what is in it.
    _input: Receiver,
}

/// If the caller gives up, the process is killed once it has started.
pub async fn start(
    api: &Api,
    container: &Arc<Container>,
    command: &[String],
    user: Option<&str>,
    terminal: bool,
) -> Result<(Execution, Process)> {
    let (api, container, command) = (api.clone(), container.clone(), command.to_vec());
    let ((tell, started), user) = (tokio::sync::oneshot::channel(), user.map(str::to_owned));
    tokio::spawn(async move {
        let outcome = launch(&api, &container, &command, user.as_deref(), terminal).await;
        if let Err(Ok((late, _))) = tell.send(outcome) {
            late.signal(Signal::KILL);
        }
    });
    started.await.map_err(refused)?
}

async fn launch(
    api: &Api,
    container: &Container,
    command: &[String],
    user: Option<&str>,
    terminal: bool,
) -> Result<(Execution, Process)> {
    let (owner, id) = (container.record.id.clone(), new_id()?);
    let spec = process(api, container, command, user, terminal).await?;
    let pipes = container.directory.join(&id);
    let [stdin, stdout, stderr] = ["in", "out", "err"].map(|name| pipes.join(name));
    std::fs::create_dir(&pipes).map_err(refused)?;
    let (input, out, err) = (make_pipe(&stdin)?, make_pipe(&stdout)?, make_pipe(&stderr)?);
    let mut feed = OpenOptions::new().open_sender(&stdin).map_err(refused)?;
    let exit = {
        let (api, names) = (api.clone(), pair(&owner, &id));
        async move { Ok(api.call::<Ended>("Tasks/Wait", names).await?.exit_status.cast_signed()) }
    };
    let exit = exit.boxed().shared();
    let mut own = Execution {
        api: api.clone(),
        container: owner.clone(),
        id: id.clone(),
        pid: None,
        exit,
        pipes,
        _input: input,
    };

    let [stdin, stdout, stderr] = [stdin, stdout, stderr].map(|path| path.display().to_string());
    let (stderr, spec) =
        (if terminal { String::new() } else { stderr }, Any::of_runtime_spec("Process", &spec));
    api.order(
        "Tasks/Exec",
        Exec { container: owner.clone(), stdin, stdout, stderr, terminal, spec, id: id.clone() },
    )
    .await?;
    match api.call::<u32>("Tasks/Start", pair(&owner, &id)).await {
        Ok(pid) => own.pid = Pid::from_raw(pid.cast_signed()),
        Err(error) => {
            let CallError::Refused(why) = classify(&error) else { return Err(error) };
            // As a shell would tell of it.
            own.exit = ready(Ok(CANNOT_RUN)).boxed().shared();
            let output =
                stream::iter([Ok(Record { at: 0, is_stderr: true, text: (why + "\n").into() })])
                    .boxed();
            return Ok((own, Process { id, input: Box::pin(tokio::io::sink()), output }));
        }
    }

    let ((input, mut typed), api, close) =
        (tokio::io::duplex(BUFFER_BYTES), api.clone(), control(&owner, &id, [1, 0]));
    let ended = own.exit.clone();
    tokio::spawn(async move {
        tokio::select! { _ = tokio::io::copy(&mut typed, &mut feed) => drop(feed), _ = ended => return }
        drop(api.order("Tasks/CloseIO", close).await);
    });
    let out = records(out, false, own.exit.clone());
    let output = if terminal {
        out
    } else {
        stream::select(out, records(err, true, own.exit.clone())).boxed()
    };
    Ok((own, Process { id, input: Box::pin(input), output }))
}

/// As the container's own, with its variables, capabilities and limits.
async fn process(
    api: &Api,
    container: &Container,
    command: &[String],
    user: Option<&str>,
    terminal: bool,
) -> Result<Value> {
    let pid = container.pid().ok_or_else(|| refused("The container is not running."))?;
    let One(stored) =
        api.call::<One<api::Container>>("Containers/Get", container.record.id.clone()).await?;
    let mut spec: Value = serde_json::from_slice(&stored.spec.1).map_err(refused)?;
    let mut own = spec["process"].take();
    (own["args"], own["terminal"]) = (json!(command), terminal.into());
    if let Some(user) = user {
        own["user"] = json!(User::find(format!("/proc/{pid}/root").as_ref(), user)?);
    }
    if let Some(variables) = own["env"].as_array_mut().filter(|_| terminal)
        && !variables.iter().any(|it| it.as_str().is_some_and(|it| it.starts_with("TERM=")))
    {
        variables.push("TERM=xterm".into());
    }
    Ok(own)
}

fn make_pipe(path: &Path) -> Result<Receiver> {
    mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR).map_err(refused)?;
    OpenOptions::new().open_receiver(path).map_err(refused)
}

fn records(pipe: Receiver, is_stderr: bool, exit: Exit) -> Records {
    let next = move |(mut pipe, exit): (Receiver, Exit)| async move {
        let mut text = Vec::with_capacity(BUFFER_BYTES);
        let length = tokio::select! {
            biased;
            read = pipe.read_buf(&mut text) => read.ok()?,
            () = exit.clone().then(|_| tokio::time::sleep(LONGEST_SILENCE)) => 0,
        };
        (length > 0)
            .then_some((Ok::<_, CallError>(Record { at: 0, is_stderr, text }), (pipe, exit)))
    };
    stream::unfold((pipe, exit), next).fuse().boxed()
}

impl Execution {
    pub async fn exit(&self) -> Result<i32> {
        self.exit.clone().await
    }

    /// To its whole group.
    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.pid.filter(|_| self.exit.peek().is_none()) {
            let _ = kill_process_group(pid, signal);
        }
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        drop(std::fs::remove_dir_all(&self.pipes));
        let (api, names) = (self.api.clone(), pair(&self.container, &self.id));
        let exit = self.pid.map(|_| self.exit.clone());
        tokio::spawn(async move {
            futures_util::future::OptionFuture::from(exit).await;
            api.order("Tasks/DeleteProcess", names).await
        });
    }
}
