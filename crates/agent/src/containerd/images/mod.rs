//! Images in containerd's store, under the names that `ctr` would give them.

mod archive;
mod content;
mod documents;
mod install;
mod registry;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use engine::ImageReference;
use engine::runtime::{Image, ImageCall};
use tonic::Code;

use self::documents::ImageFile;
pub use self::documents::Unpacked;
use self::registry::Registry;
use super::api::{
    self, Api, Descriptor, Labels, Many, Mount, One, Result, Snapshot, if_there, pair, refused,
    unless,
};
use super::{classify, lock, within};
use crate::Fatal;
use crate::config::{Config, Login};
use crate::runtime::{QUICK, SLOW};

/// On a container, the id of its image.
pub const IMAGE_LABEL: &str = "homeport.image-id";
/// On an image that came from a registry.
const PULLED_LABEL: &str = "homeport.pulled";
const MOST_REMEMBERED: usize = 64;

pub struct Images {
    pub(super) api: Api,
    pub version: String,
    pub snapshotter: String,
    logins: BTreeMap<String, Login>,
    insecure_registries: Vec<String>,
    stall_timeout: Duration,
    /// By the digest that an image's name leads to.
    remembered: Mutex<BTreeMap<String, Arc<Unpacked>>>,
}

pub fn full_name(image: &ImageReference) -> String {
    match (image.registry(), image.repository.contains('/')) {
        ("docker.io", true) => format!("docker.io/{image}"),
        ("docker.io", false) => format!("docker.io/library/{image}"),
        _ => image.to_string(),
    }
}

impl Images {
    pub async fn connect(config: &Config) -> std::result::Result<Self, Fatal> {
        let own = &config.containerd;
        let connect = async {
            let api = Api::new(&own.address, &own.namespace)?;
            let version: String = api.call("Version/Version", ()).await?;
            // One that did not load is an invalid argument.
            let snapshotter = own.snapshotter.clone();
            if_there(api.order("Snapshots/Stat", pair(&snapshotter, "absent")).await)?;
            Ok(Self {
                api,
                version,
                snapshotter,
                logins: config.logins.clone(),
                insecure_registries: own.insecure_registries.clone(),
                stall_timeout: config.pull_stall_timeout,
                remembered: Mutex::default(),
            })
        };
        within(QUICK, connect).await.map_err(|error| {
            let advice = match error.code() {
                Code::InvalidArgument => "choose another CONTAINERD_SNAPSHOTTER, such as native",
                _ => "install and start containerd, or set CONTAINERD_ADDRESS, and run as root",
            };
            Fatal(format!(
                "cannot use containerd at {} ({}): {advice}",
                own.address.display(),
                classify(&error)
            ))
        })
    }

    pub(super) async fn call(
        &self,
        image: &ImageReference,
        call: &ImageCall,
        login: Option<&Login>,
    ) -> Result<Option<Image>> {
        match call {
            ImageCall::Inspect => {}
            ImageCall::Pull { within } => self.pull(image, *within, login).await?,
            ImageCall::MakeHolder => within(SLOW, self.make_holder(image)).await?,
            ImageCall::Remove { id } => within(SLOW, self.remove(image, id)).await?,
        }
        within(QUICK, async {
            let Some((found, unpacked)) = self.find(image).await? else { return Ok(None) };
            let repository_digests = found.labels.get(PULLED_LABEL).cloned().into_iter().collect();
            Ok(Some(Image { id: unpacked.id.clone(), repository_digests }))
        })
        .await
    }

    async fn find(&self, image: &ImageReference) -> Result<Option<(api::Image, Arc<Unpacked>)>> {
        let Some(One(found)) =
            if_there(self.api.call::<One<api::Image>>("Images/Get", full_name(image)).await)?
        else {
            return Ok(None);
        };
        // Another tool may have pulled it for other machines only.
        Ok(if_there(self.describe(&found.target).await)?.map(|it| (found, it)))
    }

    async fn describe(&self, target: &Descriptor) -> Result<Arc<Unpacked>> {
        if let Some(known) = lock(&self.remembered).get(&target.digest) {
            return Ok(known.clone());
        }
        let (_, manifest) = install::manifest(&self.api, target, None).await?;
        let file: ImageFile = content::read(&self.api, &manifest.config).await?;
        let (own, mut all) =
            (Arc::new(file.unpacked(manifest.config.digest)), lock(&self.remembered));
        if all.len() >= MOST_REMEMBERED {
            all.clear();
        }
        all.insert(target.digest.clone(), own.clone());
        Ok(own)
    }

    /// Makes a container's snapshot, which lasts until it is removed.
    pub(super) async fn prepare(
        &self,
        image: &ImageReference,
        key: &str,
    ) -> Result<(Arc<Unpacked>, Vec<Mount>)> {
        let (found, own) =
            self.find(image).await?.ok_or_else(|| refused(format!("No such image: {image}")))?;
        let prepare = || {
            let labels = [("containerd.io/gc.root".to_owned(), "homeport".to_owned())].into();
            let snapshot = Snapshot {
                snapshotter: self.snapshotter.clone(),
                new: key.to_owned(),
                from: own.top.clone(),
                labels,
            };
            self.api.call::<Many<Mount>>("Snapshots/Prepare", snapshot)
        };
        let Many(mounts) = match if_there(prepare().await)? {
            Some(mounts) => mounts,
            None => {
                self.leased(async |api| self.install(&api, &found.target, None).await).await?;
                prepare().await?
            }
        };
        Ok((own, mounts))
    }

    async fn pull(
        &self,
        image: &ImageReference,
        first: Duration,
        login: Option<&Login>,
    ) -> Result<()> {
        let is_insecure = self.insecure_registries.iter().any(|it| it == image.registry());
        let login = login.or(self.logins.get(image.registry()));
        let registry = Registry::new(image, login.cloned(), is_insecure, self.stall_timeout)?;
        let (target, bytes) =
            within(first.min(self.stall_timeout), registry.manifest(&image.version)).await?;
        let by_digest = ImageReference { version: target.digest.clone(), ..image.clone() };
        let labels = Labels::from([(PULLED_LABEL.to_owned(), by_digest.to_string())]);
        self.leased(async |api| {
            content::put(&api, &target.media_type, bytes).await?;
            self.install(&api, &target, Some(&registry)).await?;
            self.name(&by_digest, &target, &labels).await?;
            self.name(image, &target, &labels).await
        })
        .await
    }

    async fn name(
        &self,
        name: &ImageReference,
        target: &Descriptor,
        labels: &Labels,
    ) -> Result<()> {
        let image =
            api::Image { name: full_name(name), labels: labels.clone(), target: target.clone() };
        match unless(
            Code::AlreadyExists,
            self.api.order("Images/Create", One(image.clone())).await,
        )? {
            Some(()) => Ok(()),
            None => self.api.order("Images/Update", One(image)).await,
        }
    }

    /// As in Docker, digests go with the last tag, and nothing goes that a container uses.
    async fn remove(&self, image: &ImageReference, id: &str) -> Result<()> {
        let (Many(all), name, mut names) = (
            self.api.call::<Many<api::Image>>("Images/List", ()).await?,
            full_name(image),
            Vec::new(),
        );
        for each in all {
            if self.describe(&each.target).await.is_ok_and(|it| it.id == id) {
                names.push(each.name);
            }
        }
        if names.iter().any(|it| *it != name && !it.contains('@')) {
            names.retain(|it| *it == name);
        } else if !self
            .api
            .call::<Many<()>>("Containers/List", format!("labels.{IMAGE_LABEL:?}=={id:?}"))
            .await?
            .0
            .is_empty()
        {
            return Err(refused("a container uses it"));
        }
        for name in names {
            if_there(self.api.order("Images/Delete", name).await)?;
        }
        Ok(())
    }
}
