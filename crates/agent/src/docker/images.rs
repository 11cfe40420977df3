use std::time::Duration;

use bollard::query_parameters::CreateImageOptions;
use engine::ImageReference;
use engine::runtime::{CallError, Image, ImageCall};
use futures_util::{FutureExt, TryStreamExt};

use super::{QUICK, absent_as_none, within};

/// A pull may take hours, but not this long between two signs of progress.
const STALL: Duration = Duration::from_secs(120);

pub async fn call(client: &bollard::Docker, call: &ImageCall) -> Result<Option<Image>, CallError> {
    let image = match call {
        ImageCall::Inspect(image) => image,
        ImageCall::Pull { image, within } => pull(client, image, *within).await.map(|()| image)?,
    };
    let found = within(QUICK, client.inspect_image(&image.to_string()).map(absent_as_none)).await?;
    Ok(found.map(|found| Image { repository_digests: found.repo_digests.unwrap_or_default() }))
}

/// Docker says nothing until the registry has answered. Dropping the stream cancels the pull.
async fn pull(
    client: &bollard::Docker,
    image: &ImageReference,
    first: Duration,
) -> Result<(), CallError> {
    let options = CreateImageOptions {
        from_image: Some(image.repository.clone()),
        tag: Some(image.version.clone()),
        ..Default::default()
    };
    let mut progress = client.create_image(Some(options), None, None);
    let mut deadline = first;
    while within(deadline, progress.try_next()).await?.is_some() {
        deadline = STALL;
    }
    Ok(())
}
