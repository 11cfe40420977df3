//! containerd's store of blobs.

use std::time::Duration;

use futures_util::{SinkExt, Stream, TryStreamExt, stream};
use ring::digest::{Context, SHA256};
use serde::de::DeserializeOwned;
use tonic::{Code, Status};

use crate::containerd::api::{
    Api, Chunk, ContentInfo, Descriptor, Labels, Paths, Result, Undo, UpdateContent, WriteContent,
    refused, unless,
};
use crate::containerd::{new_id, within};

pub const LARGEST_DOCUMENT: usize = 8 << 20;
/// Well within what gRPC takes in a message.
pub const CHUNK_BYTES: usize = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(120);

pub async fn read<T: DeserializeOwned>(api: &Api, blob: &Descriptor) -> Result<T> {
    let (mut chunks, mut bytes) = (
        api.stream::<Chunk>("Content/Read", stream::iter([blob.digest.clone()])).await?,
        Vec::new(),
    );
    while let Some(Chunk(more)) = within(DEADLINE, chunks.message()).await? {
        bytes.extend(more);
        if bytes.len() > LARGEST_DOCUMENT {
            return Err(refused(format!("{} is too large to be a manifest", blob.digest)));
        }
    }
    serde_json::from_slice(&bytes).map_err(|why| {
        refused(format!("{} is no part of an image that we can read: {why}", blob.digest))
    })
}

pub async fn put(api: &Api, media_type: &str, bytes: Vec<u8>) -> Result<Descriptor> {
    let written = write(
        api,
        None,
        stream::iter(Vec::from_iter(bytes.chunks(CHUNK_BYTES).map(|it| Ok(it.to_vec())))),
    )
    .await?;
    Ok(Descriptor { media_type: media_type.to_owned(), ..written })
}

/// If what is `expected` is there already, `source` is never polled.
pub async fn write(
    api: &Api,
    expected: Option<&Descriptor>,
    source: impl Stream<Item = Result<Vec<u8>>>,
) -> Result<Descriptor> {
    let (wanted, reference) = (expected.cloned().unwrap_or_default(), new_id()?);
    let message = |action, offset, data| WriteContent {
        action,
        reference: reference.clone(),
        total: wanted.size,
        expected: wanted.digest.clone(),
        offset,
        data,
    };
    let (mut sender, requests) = futures_channel::mpsc::channel(1);
    drop(sender.try_send(message(0, 0, Vec::new())));
    let open = async {
        let mut replies = api.stream::<()>("Content/Write", requests).await?;
        replies.message().await.map(|_| replies)
    };
    let Some(mut replies) = unless(Code::AlreadyExists, within(DEADLINE, open).await)? else {
        return Ok(wanted);
    };
    // No later attempt would take up what has been written.
    let undo = Undo::by(api, "Content/Abort", reference.clone());
    let mut send = async |request| {
        // If it has hung up, its reply says why.
        drop(sender.send(request).await);
        replies.message().await?.ok_or_else(|| Status::unavailable("containerd hung up"))
    };
    let (mut source, mut hash, mut size) = (std::pin::pin!(source), Context::new(&SHA256), 0);
    while let Some(data) = source.try_next().await? {
        let offset = size;
        size += i64::try_from(data.len()).map_err(refused)?;
        if expected.is_some() && size > wanted.size {
            return Err(refused(format!("{} is longer than its manifest says", wanted.digest)));
        }
        hash.update(&data);
        within(DEADLINE, send(message(1, offset, data))).await?;
    }
    unless(Code::AlreadyExists, within(DEADLINE, send(message(2, size, Vec::new()))).await)?;
    undo.dismiss();
    Ok(Descriptor {
        digest: format!("sha256:{}", aws::hex(hash.finish().as_ref())),
        size,
        ..wanted
    })
}

/// Labels say what a blob keeps from being collected. Those that it has stay.
pub async fn label(api: &Api, blob: &Descriptor, labels: Labels) -> Result<()> {
    let mask = Paths(labels.keys().map(|key| format!("labels.{key}")).collect());
    api.order(
        "Content/Update",
        UpdateContent { info: ContentInfo { digest: blob.digest.clone(), labels }, mask },
    )
    .await
}
