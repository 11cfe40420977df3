//! From an image's blobs to snapshots that containers can start from.

use engine::runtime::CallError;
use futures_util::{StreamExt, TryStreamExt, stream};
use tonic::Code;

use super::documents::{Document, ImageFile, Manifest};
use super::registry::Registry;
use super::{Images, content};
use crate::containerd::api::{
    Api, Apply, Descriptor, Labels, Lease, Many, Mount, One, Result, Snapshot, Undo, if_there,
    pair, refused, unless,
};
use crate::containerd::{classify, new_id, within};
use crate::runtime::QUICK;

const DEEPEST_INDEX: usize = 4;
const DOWNLOADS_AT_ONCE: usize = 3;
/// The layers that an interrupted pull has fetched are kept so long, for the next attempt.
const LEASE: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);
const LONGEST_UNPACKING: std::time::Duration = std::time::Duration::from_hours(1);
const KEEPS: &str = "containerd.io/gc.ref";

/// This machine's, with the way to it from `target`.
pub async fn manifest(
    api: &Api,
    target: &Descriptor,
    source: Option<&Registry>,
) -> Result<(Vec<Descriptor>, Manifest)> {
    let (mut way, mut next) = (Vec::new(), target.clone());
    while way.len() < DEEPEST_INDEX {
        fetch(api, source, "manifests", &next).await?;
        way.push(next.clone());
        match content::read(api, &next).await? {
            Document::Manifest(manifest) => return Ok((way, manifest)),
            Document::Index(index) => next = index.choose()?,
        }
    }
    Err(refused("its indexes are nested too deeply"))
}

async fn fetch(api: &Api, source: Option<&Registry>, kind: &str, blob: &Descriptor) -> Result<()> {
    match source {
        Some(registry) => {
            content::write(api, Some(blob), registry.download(kind, &blob.digest)).await.map(drop)
        }
        None => Ok(()),
    }
}

impl Images {
    /// What the work makes is not collected until it has ended.
    pub(super) async fn leased<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl FnOnce(Api) -> F,
    ) -> Result<T> {
        let (id, until) = (new_id()?, jiff::Timestamp::now() + LEASE);
        let labels = [("containerd.io/gc.expire".to_owned(), until.to_string())].into();
        within(QUICK, self.api.order("Leases/Create", Lease { id: id.clone(), labels })).await?;
        let outcome = work(self.api.under_lease(&id)).await;
        if !matches!(outcome.as_ref().map_err(classify), Err(CallError::Unknown(_))) {
            // Otherwise it expires.
            drop(within(QUICK, self.api.order("Leases/Delete", id)).await);
        }
        outcome
    }

    /// With no `source`, its blobs must be there.
    pub(super) async fn install(
        &self,
        api: &Api,
        target: &Descriptor,
        source: Option<&Registry>,
    ) -> Result<()> {
        let (way, Manifest { config, layers }) = manifest(api, target, source).await?;
        fetch(api, source, "blobs", &config).await?;
        let file: ImageFile = content::read(api, &config).await?;
        // A machine may have an emulator for it, so it is no error, as it is none in Docker.
        if let Some(other) = file.foreign_architecture() {
            tracing::warn!(
                image = target.digest,
                "an image is for {other}, which this host is not"
            );
        }
        let (chain, mut below) = (file.chain(), String::new());
        if chain.len() != layers.len() {
            return Err(refused("its manifest and its configuration disagree about its layers"));
        }
        let download = |layer: Descriptor| async move {
            fetch(api, source, "blobs", &layer).await.and(Ok(layer))
        };
        // Side by side, since a registry drops a download that is not read during a long unpacking.
        let (tell, mut fetched) = tokio::sync::mpsc::unbounded_channel();
        let downloads = stream::iter(layers.clone()).map(download).buffered(DOWNLOADS_AT_ONCE);
        let downloads = downloads.map_ok(move |layer| drop(tell.send(layer))).try_collect::<()>();
        let unpacking = async {
            for (name, contents) in chain.into_iter().zip(file.rootfs.diff_ids) {
                let layer = fetched.recv().await.ok_or_else(|| refused("a layer did not come"))?;
                within(LONGEST_UNPACKING, self.unpack(api, layer, &contents, [&below, &name]))
                    .await?;
                below = name;
            }
            Ok(())
        };
        futures_util::future::try_join(downloads, unpacking).await?;
        content::label(
            api,
            &config,
            [(format!("{KEEPS}.snapshot.{}", self.snapshotter), below)].into(),
        )
        .await?;
        let mut kept = [vec![config], layers].concat();
        for blob in way.into_iter().rev() {
            let labels = kept
                .into_iter()
                .map(|it| (format!("{KEEPS}.content.{}", it.digest.replace(':', ".")), it.digest));
            content::label(api, &blob, Labels::from_iter(labels)).await?;
            kept = vec![blob];
        }
        Ok(())
    }

    async fn unpack(
        &self,
        api: &Api,
        layer: Descriptor,
        contents: &str,
        [below, name]: [&str; 2],
    ) -> Result<()> {
        if if_there(api.order("Snapshots/Stat", pair(&self.snapshotter, name)).await)?.is_some() {
            return Ok(());
        }
        let key = new_id()?;
        let snapshot = |new: &str, from: &str| Snapshot {
            snapshotter: self.snapshotter.clone(),
            new: new.into(),
            from: from.into(),
            labels: Labels::new(),
        };
        let undo = Undo::by(api, "Snapshots/Remove", pair(&self.snapshotter, &key));
        let Many(mounts) =
            api.call::<Many<Mount>>("Snapshots/Prepare", snapshot(&key, below)).await?;
        // Otherwise one image could plant its files under the name of another's layer.
        if api.call::<One<Descriptor>>("Diff/Apply", Apply { layer, mounts }).await?.0.digest
            != contents
        {
            return Err(refused(format!(
                "a layer does not have the contents {contents} that its image says"
            )));
        }
        let committed = api.order("Snapshots/Commit", snapshot(name, &key)).await;
        if unless(Code::AlreadyExists, committed)?.is_some() {
            undo.dismiss();
        }
        Ok(())
    }
}
