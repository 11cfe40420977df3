//! Makes a container, ready to start, and takes one apart.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use engine::{CallKind, ContainerRequest, ImageReference, Mount, Namespace, Network};
use model::Timestamp;
use tonic::Status;

use super::api::{self, Any, One, Result, if_there, pair, refused};
use super::images::{IMAGE_LABEL, Unpacked};
use super::record::{Container, Record, State};
use super::rootfs::{self, Mounted};
use super::spec::{self, Joined};
use super::user::User;
use super::{Host, blocking, lock, log, names, new_id, volumes};
use crate::runtime::SLOW;

/// containerd refuses a longer label. The record has them all.
const LONGEST_LABEL: usize = 4096;
pub const USUAL_SHARED_MEMORY: i64 = 64 << 20;

impl Host {
    pub(super) async fn create(&self, name: &str, request: ContainerRequest) -> Result<String> {
        let id = new_id()?;
        match lock(&self.containers).entry(name.to_owned()) {
            std::collections::btree_map::Entry::Vacant(free) => free.insert(None),
            _ => return Err(Status::unavailable(format!("the name {name} is in use"))),
        };
        let made = self.assemble(&id, name, request).await;
        if made.is_err() {
            // What is left is cleared at the next start.
            drop(self.dismantle(&id).await);
        }
        let mut all = lock(&self.containers);
        all.remove(name);
        all.insert(name.to_owned(), Some(Arc::new(made?)));
        Ok(id)
    }

    fn directory_of(&self, id: &str) -> PathBuf {
        self.directory.join("containers").join(id)
    }

    async fn assemble(&self, id: &str, name: &str, request: ContainerRequest) -> Result<Container> {
        let (own, directory) = (&request.container, self.directory_of(id));
        let reference = ImageReference::parse(&own.image);
        let reference =
            reference.ok_or_else(|| refused(format!("No such image: {}", own.image)))?;
        let log = log::Settings::of(own.host_config.log_config.as_ref())?;
        let joined = self.joined(&request)?;
        std::fs::create_dir(&directory).map_err(refused)?;
        let (image, rootfs) = self.images.prepare(&reference, id).await?;

        let (mounts, empty) = self.mounts(&request, &image, &directory).await?;
        let user = own.config.user.as_deref().unwrap_or(&image.config.user);
        let user = match User::plain(user).filter(|_| empty.is_empty()) {
            Some(user) => user,
            None => {
                let root = Mounted::new(&rootfs, directory.join("rootfs")).await?;
                self.volumes.fill(&root, &empty).await?;
                User::find(&root.path, user)?
            }
        };
        let network =
            if own.config.network_disabled == Some(true) { Network::None } else { request.network };
        let hostname = match (&joined.network, &own.config.hostname) {
            (Some(holder), _) => holder.record.hostname.clone(),
            (_, Some(given)) => given.clone(),
            _ if network == Network::Host => {
                rustix::system::uname().nodename().to_string_lossy().into()
            }
            _ => id[..12].to_owned(),
        };
        let mut labels = image.config.labels.clone();
        labels.extend(own.config.labels.clone().unwrap_or_default());
        let record = Record {
            id: id.to_owned(),
            name: name.to_owned(),
            image_id: image.id.clone(),
            labels,
            created_at: Timestamp::now(),
            hostname,
            cgroup: format!("{}/{id}", request.cgroup.as_deref().unwrap_or("/homeport")),
            rootfs,
            mounts,
            ports: (network == Network::Bridge).then(|| own.ports.clone()),
            links: own.links.clone(),
            extra_hosts: names::with_gateway(&own.host_config, self.network.address()),
            joins: joined.all().map(|it| it.record.id.clone()).collect(),
            shared_memory_bytes: (request.ipc == Namespace::Shareable)
                .then(|| own.host_config.shm_size.unwrap_or(USUAL_SHARED_MEMORY)),
            health_check: own.config.healthcheck.clone(),
            stop_signal: image.config.stop_signal()?,
            has_terminal: own.config.tty == Some(true),
            log,
        };
        let container = Container::new(record, State::default(), directory);
        if joined.network.is_none() {
            names::write(&container, &own.host_config, network == Network::Host)
                .map_err(refused)?;
        }
        container.record.log.begin(&container.directory).map_err(refused)?;
        let parts = spec::Parts {
            host: self,
            request: &request,
            network,
            image: &image,
            container: &container,
            joined,
            user,
        };
        self.register(&container.record, &reference, &parts.spec()?).await?;
        container.store_record().map_err(refused)?;
        Ok(container)
    }

    async fn register(
        &self,
        own: &Record,
        image: &ImageReference,
        spec: &serde_json::Value,
    ) -> Result<()> {
        let mut labels = own.labels.clone();
        labels.retain(|key, value| {
            key.len() + value.len() <= LONGEST_LABEL && !key.starts_with("containerd.io/")
        });
        labels.insert(IMAGE_LABEL.to_owned(), own.image_id.clone());
        let container = api::Container {
            id: own.id.clone(),
            labels,
            image: super::images::full_name(image),
            runtime: "io.containerd.runc.v2".to_owned(),
            spec: Any::of_runtime_spec("Spec", spec),
            snapshotter: self.images.snapshotter.clone(),
            snapshot_key: own.id.clone(),
        };
        self.watched(CallKind::Create, SLOW, self.api.order("Containers/Create", One(container)))
            .await
    }

    fn joined(&self, request: &ContainerRequest) -> Result<Joined> {
        let of = |namespace: &Namespace| match namespace {
            Namespace::Of(name) => self.get(name).map(Some),
            _ => Ok(None),
        };
        let network = request.network_of.as_ref().map(|name| self.get(name)).transpose()?;
        Ok(Joined { network, pid: of(&request.pid)?, ipc: of(&request.ipc)? })
    }

    /// Also gives the volumes that are empty, which start with what the image has in their place.
    async fn mounts(
        &self,
        request: &ContainerRequest,
        image: &Unpacked,
        directory: &Path,
    ) -> Result<(Vec<Mount>, Vec<Mount>)> {
        let (own, mut all, mut volumes) = (&request.container, Vec::<Mount>::new(), Vec::new());
        for from in &own.volumes_from {
            let theirs = self.get(&from.container)?.record.mounts.clone().into_iter();
            all.extend(theirs.map(|it| Mount { read_only: it.read_only || from.read_only, ..it }));
        }
        for mount in &own.mounts {
            let is_volume = !mount.source.starts_with('/');
            let source = if is_volume {
                self.volumes.path(&mount.source)?
            } else {
                PathBuf::from(&mount.source)
            };
            all.push(Mount { source: source.display().to_string(), ..mount.clone() });
            volumes::make(source).await?;
            volumes.extend(all.last().filter(|_| is_volume).cloned());
        }
        let mut taken = Vec::from_iter(all.iter().map(|it| PathBuf::from(&it.target)));
        taken.extend(own.host_config.tmpfs.iter().flatten().map(|it| it.0.into()));
        for (number, target) in image.config.volumes.keys().enumerate() {
            if !taken.contains(&target.into()) {
                let source = directory.join(format!("volume-{number}"));
                std::fs::create_dir(&source).map_err(refused)?;
                all.push(Mount {
                    source: source.display().to_string(),
                    target: target.clone(),
                    read_only: false,
                });
                volumes.extend(all.last().cloned());
            }
        }
        let mut empty = Vec::new();
        for volume in volumes {
            empty.extend(volumes::is_unfilled(&volume).await?.then_some(volume));
        }
        Ok((all, empty))
    }

    /// All that there is of it, however far its making got. It has no task.
    pub(super) async fn dismantle(&self, id: &str) -> Result<()> {
        if_there(self.api.order("Containers/Delete", id.to_owned()).await)?;
        let directory = self.directory_of(id);
        ["rootfs", "shm"].iter().for_each(|name| rootfs::unmount(&directory.join(name)));
        if_there(self.api.order("Snapshots/Remove", pair(&self.images.snapshotter, id)).await)?;
        blocking(move || volumes::remove_tree(&directory)).await
    }
}
