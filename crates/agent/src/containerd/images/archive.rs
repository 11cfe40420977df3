//! Images that come from no registry: archives of `docker save` or in OCI's layout, and the holder.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use engine::ImageReference;
use futures_util::stream;
use serde::Deserialize;
use serde_json::json;
use tokio::runtime::Handle;

use super::documents::{ARCHITECTURES, Index, MANIFEST};
use super::{Images, content};
use crate::Fatal;
use crate::containerd::api::{Api, Descriptor, Labels, Result, refused};
use crate::containerd::classify;

const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
const MOST_FILES: usize = 100_000;

type Files = BTreeMap<PathBuf, Descriptor>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Vec<PathBuf>,
}

impl Images {
    /// Gives the names of its images. `name` is for an archive of one, in place of its own.
    pub async fn import(
        &self,
        archive: impl Read + Send + 'static,
        name: Option<&ImageReference>,
    ) -> std::result::Result<Vec<String>, Fatal> {
        let work = self.leased(async |api| {
            let (storing, handle) = (api.clone(), Handle::current());
            let files = tokio::task::spawn_blocking(move || store(&storing, &handle, archive))
                .await
                .map_err(refused)??;
            let (mut all, mut imported) = (contents(&api, &files).await?, Vec::new());
            match (name, &mut all[..]) {
                (Some(name), [(_, names)]) => *names = vec![name.clone()],
                (Some(_), _) => return Err(refused("--name is for an archive of one image")),
                (None, []) => return Err(refused("it has no image")),
                (None, all) if all.iter().any(|it| it.1.is_empty()) => {
                    return Err(refused("an image in it has no name: give it one with --name"));
                }
                _ => {}
            }
            for (target, _) in &all {
                let installed = self.install(&api, target, None).await;
                installed.map_err(|why| match why.message().ends_with("not found") {
                    true => {
                        refused(format!("a part of it is missing or damaged: {}", why.message()))
                    }
                    false => why,
                })?;
            }
            for (target, name) in
                all.iter().flat_map(|(target, names)| names.iter().map(move |it| (target, it)))
            {
                self.name(name, target, &Labels::new()).await?;
                imported.push(name.to_string());
            }
            Ok(imported)
        });
        work.await.map_err(|why| Fatal(classify(&why).to_string()))
    }

    pub(super) async fn make_holder(&self, name: &ImageReference) -> Result<()> {
        self.leased(async |api| {
            let layer = content::put(&api, LAYER, crate::runtime::holder_archive().map_err(refused)?).await?;
            let file = json!({"architecture": ARCHITECTURES[0], "os": "linux", "rootfs": {"type": "layers", "diff_ids": [layer.digest]}});
            let config = content::put(&api, CONFIG, file.to_string().into()).await?;
            let target = put_manifest(&api, config, vec![layer]).await?;
            self.install(&api, &target, None).await?;
            self.name(name, &target, &Labels::new()).await
        })
        .await
    }
}

/// Makes a blob of each file, since the list of what matters may come last.
fn store(api: &Api, handle: &Handle, archive: impl Read) -> Result<Files> {
    let damaged = |why: io::Error| {
        // It may quote the file.
        let why = Some(why.to_string())
            .filter(|it| it.bytes().all(|b| b == b' ' || b.is_ascii_graphic()));
        refused(format!(
            "it is not a whole tar archive ({})",
            why.as_deref().unwrap_or("a header is damaged")
        ))
    };
    let (mut archive, mut files, mut links) =
        (tar::Archive::new(archive), Files::new(), Vec::new());
    for (count, entry) in archive.entries().map_err(damaged)?.enumerate() {
        if count > MOST_FILES {
            return Err(refused(format!("it has more than {MOST_FILES} files")));
        }
        let mut entry = entry.map_err(damaged)?;
        let (path, kind) = (tidy(&entry.path().map_err(damaged)?), entry.header().entry_type());
        if let Some(target) = entry.link_name().map_err(damaged)? {
            links.push((
                tidy(&if kind.is_symlink() {
                    path.with_file_name(&*target)
                } else {
                    target.into()
                }),
                path,
            ));
        } else if kind.is_file() {
            let (size, mut compression) = (entry.size(), None);
            let chunks = std::iter::from_fn(|| {
                let mut chunk = Vec::new();
                let read = (&mut entry).take(content::CHUNK_BYTES as u64).read_to_end(&mut chunk);
                compression.get_or_insert(match chunk[..] {
                    [0x1f, 0x8b, ..] => "+gzip",
                    [0x28, 0xb5, 0x2f, 0xfd, ..] => "+zstd",
                    _ => "",
                });
                read.map(|length| (length > 0).then_some(chunk)).map_err(damaged).transpose()
            });
            let blob = handle.block_on(content::write(api, None, stream::iter(chunks)))?;
            if blob.size.cast_unsigned() != size {
                return Err(damaged(io::ErrorKind::UnexpectedEof.into()));
            }
            files.insert(
                path,
                Descriptor {
                    media_type: format!("{LAYER}{}", compression.unwrap_or_default()),
                    ..blob
                },
            );
        }
    }
    for (target, path) in links {
        files.extend(files.get(&target).cloned().map(|it| (path, it)));
    }
    Ok(files)
}

fn tidy(path: &Path) -> PathBuf {
    let mut tidied = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => tidied.push(name),
            Component::ParentDir => _ = tidied.pop(),
            _ => {}
        }
    }
    tidied
}

/// Each image with its names.
async fn contents(api: &Api, files: &Files) -> Result<Vec<(Descriptor, Vec<ImageReference>)>> {
    let file = |path: &Path| {
        files
            .get(&tidy(path))
            .cloned()
            .ok_or_else(|| refused(format!("it lacks {}", path.display())))
    };
    let mut all = Vec::new();
    if let Ok(list) = file("manifest.json".as_ref()) {
        for saved in content::read::<Vec<Saved>>(api, &list).await? {
            let config = Descriptor { media_type: CONFIG.to_owned(), ..file(&saved.config)? };
            let target = put_manifest(
                api,
                config,
                saved.layers.iter().map(|it| file(it)).collect::<Result<_>>()?,
            )
            .await?;
            all.push((
                target,
                saved
                    .repo_tags
                    .iter()
                    .flatten()
                    .filter_map(|it| ImageReference::parse(it))
                    .collect(),
            ));
        }
    }
    // `ctr` names its images in the index alone.
    let is_named = all.iter().any(|it: &(_, Vec<_>)| !it.1.is_empty());
    if !all.is_empty() && (is_named || file("index.json".as_ref()).is_err()) {
        return Ok(all);
    }
    all.clear();
    let index = file("index.json".as_ref()).map_err(|_| {
        refused("it has neither manifest.json nor index.json, as `docker save` would give it")
    })?;
    for entry in content::read::<Index>(api, &index).await?.manifests {
        // The second may be a bare tag.
        let names = ["io.containerd.image.name", "org.opencontainers.image.ref.name"]
            .map(|key| entry.annotations.get(key));
        let name = names
            .into_iter()
            .flatten()
            .find(|it| it.contains([':', '/']))
            .and_then(|it| ImageReference::parse(it));
        all.push((entry.target, name.into_iter().collect()));
    }
    Ok(all)
}

async fn put_manifest(
    api: &Api,
    config: Descriptor,
    layers: Vec<Descriptor>,
) -> Result<Descriptor> {
    let manifest =
        json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers});
    content::put(api, MANIFEST, manifest.to_string().into()).await
}
