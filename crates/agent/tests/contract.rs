//! What every runtime promises. The fake is held to it too, since the engine's tests rest on it.
#![cfg(test)]

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use agent::config::Config;
use agent::containerd::{Containerd, Images};
use agent::docker::Docker;
use agent::runtime::{Answer, Runtime};
use engine::fake::FakeRuntime;
use engine::runtime::{Call, CallError, Exit, Image, ImageCall, Observed, Outcome, ResourceCall};
use engine::{
    ContainerRequest, ContainerSpec, ImageReference, Namespace, Network, PortSpec, Resource,
    TASK_LABEL, Volume,
};
use futures_util::future::ready;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use model::{Protocol, Timestamp};

/// `make test-image` makes it.
const IMAGE: &str = "homeport-test:busybox";
/// On loopback, so that not even a mistake could reach a registry.
const ABSENT_IMAGE: &str = "127.0.0.1:9/absent:1";

#[tokio::test]
async fn docker_keeps_the_contract() {
    let config = Config::load(Some("/dev/null".as_ref())).unwrap();
    check(&Docker::connect(&config).await.unwrap().0).await;
}

/// It makes a bridge, so it runs again in a network namespace, with a containerd of its own.
#[tokio::test]
async fn containerd_keeps_the_contract() {
    let Some(address) = std::env::var_os("OWN_CONTAINERD") else {
        if !rustix::process::geteuid().is_root() {
            assert!(std::env::var_os("CI").is_none(), "this test needs root");
            // Not through `eprintln`, which a passing test keeps to itself.
            return writeln!(std::io::stderr(), "skipped, for lack of root").unwrap();
        }
        let directory = tempfile::tempdir().unwrap();
        let mut again = Command::new("unshare");
        again.arg("--net").arg(std::env::current_exe().unwrap()).arg("containerd_keeps");
        again.env("OWN_CONTAINERD", directory.path().join("socket"));
        return assert!(again.status().unwrap().success());
    };
    let mut config = Config::load(Some("/dev/null".as_ref())).unwrap();
    config.containerd.address = address.into();
    let directory = config.containerd.address.parent().unwrap();
    std::fs::write(
        directory.join("config"),
        "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']",
    )
    .unwrap();
    let mut daemon = tokio::process::Command::new("containerd");
    for (flag, name) in
        [("--address", "socket"), ("--config", "config"), ("--root", "root"), ("--state", "state")]
    {
        daemon.arg(flag).arg(directory.join(name));
    }
    let _daemon = daemon.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    for _ in (0..6000).take_while(|_| !config.containerd.address.exists()) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let archive = Command::new("docker").args(["save", IMAGE]).output().unwrap().stdout;
    Images::connect(&config)
        .await
        .unwrap()
        .import(std::io::Cursor::new(archive), None)
        .await
        .unwrap();
    check(&Containerd::connect(&config, directory, "contract").await.unwrap().0).await;
}

#[tokio::test]
async fn the_fake_keeps_the_contract() {
    let mut fake = FakeRuntime::default();
    fake.images.insert(ImageReference::parse(IMAGE).unwrap(), Image::default());
    check(&Fake(Mutex::new(fake))).await;
}

async fn check(runtime: &dyn Runtime) {
    let name = format!("homeport-contract-{}-{}", std::process::id(), Timestamp::now().0);
    let subject = Subject { runtime, name };
    let clauses = async {
        images_are_found_or_absent(runtime).await;
        what_is_absent_says_so(&subject).await;
        a_container_lives_once_under_its_name(&subject).await;
        an_exit_is_announced_with_its_code(&subject).await;
        a_failed_start_can_be_seen_later(&subject).await;
        a_volume_is_provided_and_released_twice_over(&subject).await;
    };
    let outcome = std::panic::AssertUnwindSafe(clauses).catch_unwind().await;
    subject.call(Call::Remove).await.unwrap();
    assert!(outcome.is_ok());
}

async fn images_are_found_or_absent(runtime: &dyn Runtime) {
    let inspect = async |name| {
        runtime.image(&ImageReference::parse(name).unwrap(), &ImageCall::Inspect, None).await
    };
    assert!(inspect(IMAGE).await.unwrap().is_some(), "run `make test-image`");
    assert_eq!(inspect(ABSENT_IMAGE).await, Ok(None));
    let other = ImageCall::Remove { id: format!("sha256:{}", "0".repeat(64)) };
    assert!(
        runtime
            .image(&ImageReference::parse(IMAGE).unwrap(), &other, None)
            .await
            .unwrap()
            .is_some()
    );
}

async fn what_is_absent_says_so(subject: &Subject<'_>) {
    assert_eq!(subject.state().await, None);
    assert_eq!(subject.call(Call::Remove).await, Ok(Outcome::Done));
    assert!(matches!(subject.call(Call::Start).await, Err(CallError::Refused(_))));
    assert!(matches!(subject.create(ABSENT_IMAGE, &["true"]).await, Err(CallError::Refused(_))));
}

async fn a_container_lives_once_under_its_name(subject: &Subject<'_>) {
    let Ok(Outcome::Created { id }) = subject.create(IMAGE, &["sleep", "60"]).await else {
        panic!()
    };
    assert!(matches!(subject.create(IMAGE, &["true"]).await, Err(CallError::Unknown(_))));
    assert_eq!(subject.state().await, Some(Observed::Created { error: None }));
    for _ in 0..2 {
        assert_eq!(subject.call(Call::Start).await, Ok(Outcome::Done));
    }
    let Some(Observed::Running { bindings, address: Some(_), .. }) = subject.state().await else {
        panic!()
    };
    assert!(matches!(&bindings[..], [one] if one.container_port == 80 && one.host_port != 0));
    for _ in 0..2 {
        assert_eq!(subject.call(Call::Stop { grace: Duration::ZERO }).await, Ok(Outcome::Done));
    }
    assert!(matches!(
        subject.state().await,
        Some(Observed::Exited(Exit { code: 137, at: Some(_), runtime_restarted: false, .. }))
    ));
    subject.runtime.call(&id, &Call::Start).await.unwrap();
    assert!(matches!(subject.state().await, Some(Observed::Running { .. })));
    subject.runtime.call(&id, &Call::Remove).await.unwrap();
    assert_eq!(subject.state().await, None);
}

async fn an_exit_is_announced_with_its_code(subject: &Subject<'_>) {
    let mut names = subject.runtime.watch().await.unwrap();
    subject.create(IMAGE, &["sh", "-c", "exit 9"]).await.unwrap();
    subject.call(Call::Start).await.unwrap();
    // An event is only a reason to look, and may be about the clause before, or another task.
    loop {
        let name = tokio::time::timeout(Duration::from_secs(60), names.next()).await.unwrap();
        if name.unwrap() != subject.name {
            continue;
        }
        if let Some(Observed::Exited(Exit { code, out_of_memory, .. })) = subject.state().await {
            assert_eq!((code, out_of_memory), (9, false));
            break;
        }
    }
    subject.call(Call::Remove).await.unwrap();
}

async fn a_failed_start_can_be_seen_later(subject: &Subject<'_>) {
    subject.create(IMAGE, &["/missing/program"]).await.unwrap();
    assert!(matches!(subject.call(Call::Start).await, Err(CallError::Refused(_))));
    assert!(matches!(subject.state().await, Some(Observed::Created { error: Some(_) })));
}

async fn a_volume_is_provided_and_released_twice_over(subject: &Subject<'_>) {
    let volume = |must_exist| {
        Resource::Volume(Volume {
            runtime_name: subject.name.clone(),
            must_exist,
            ..Default::default()
        })
    };
    let exists =
        async || subject.runtime.resource(&ResourceCall::Provide(volume(true))).await.is_ok();
    for call in [ResourceCall::Provide(volume(false)), ResourceCall::Release(volume(false))] {
        for _ in 0..2 {
            subject.runtime.resource(&call).await.unwrap();
        }
        assert_eq!(exists().await, matches!(call, ResourceCall::Provide(_)));
    }
}

/// One container name, which also stands for its task's ARN.
struct Subject<'a> {
    runtime: &'a dyn Runtime,
    name: String,
}

impl Subject<'_> {
    async fn call(&self, call: Call) -> Result<Outcome, CallError> {
        self.runtime.call(&self.name, &call).await
    }

    async fn create(&self, image: &str, command: &[&str]) -> Result<Outcome, CallError> {
        let container = ContainerSpec {
            image: image.to_owned(),
            command: Some(command.iter().map(ToString::to_string).collect()),
            config: model::docker_config::Config {
                labels: Some([(TASK_LABEL.to_owned(), self.name.clone())].into()),
                ..Default::default()
            },
            ports: vec![PortSpec { container: 80, host: None, count: 1, protocol: Protocol::Tcp }],
            ..Default::default()
        };
        let request = ContainerRequest {
            credentials_id: None,
            container,
            network: Network::Bridge,
            network_of: None,
            pid: Namespace::Own,
            ipc: Namespace::Own,
            cgroup: None,
            cpu_limit: None,
        };
        self.call(Call::Create(Box::new(request))).await
    }

    async fn state(&self) -> Option<Observed> {
        let Ok(Outcome::Inspected(found)) = self.call(Call::Inspect).await else { panic!() };
        found.map(|observation| observation.state)
    }
}

struct Fake(Mutex<FakeRuntime>);

impl Runtime for Fake {
    fn call<'a>(&'a self, container: &'a str, call: &'a Call) -> Answer<'a, Outcome> {
        ready(self.0.lock().unwrap().call(container, call)).boxed()
    }

    fn resource<'a>(&'a self, call: &'a ResourceCall) -> Answer<'a, ()> {
        ready(self.0.lock().unwrap().resource(call)).boxed()
    }

    fn image<'a>(
        &'a self,
        image: &'a ImageReference,
        call: &'a ImageCall,
        _: Option<&'a agent::config::Login>,
    ) -> Answer<'a, Option<Image>> {
        ready(self.0.lock().unwrap().image(image, call)).boxed()
    }

    fn watch(&self) -> Answer<'_, BoxStream<'_, String>> {
        self.0.lock().unwrap().events.clear();
        let tasks = std::iter::from_fn(|| self.0.lock().unwrap().events.pop());
        ready(Ok(stream::iter(tasks).boxed())).boxed()
    }
}
