use std::io::Read;
use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::models::ImageInspect;
use bollard::query_parameters::{
    CreateImageOptions, ImportImageOptions, RemoveImageOptions, TagImageOptions,
};
use engine::ImageReference;
use engine::runtime::{CallError, Image, ImageCall};
use futures_util::{FutureExt, TryStreamExt};

use super::{Docker, QUICK, SLOW, absent_as_none, within};
use crate::Fatal;
use crate::config::Login;
use crate::runtime::holder_archive;

const LONGEST_COPY: Duration = Duration::from_secs(1800);
/// Docker gives most failures one status, so only its words tell which are worth another attempt.
const LASTING: [&str; 7] = [
    "not found",
    "unknown",
    "denied",
    "unauthorized",
    "no basic auth",
    "invalid",
    "no matching manifest",
];

impl Docker {
    pub(super) async fn image_call(
        &self,
        image: &ImageReference,
        call: &ImageCall,
        login: Option<&Login>,
    ) -> Result<Option<Image>, CallError> {
        match call {
            // Like a registry, a source that is away must not keep us from what we have.
            ImageCall::Inspect => drop(self.copy(image, None, None).await),
            ImageCall::Pull { within } if self.source_of(image).is_some() => {
                self.copy(image, Some(*within), login).await.map_err(judge)?;
            }
            ImageCall::Pull { within } => {
                self.pull(&self.client, image, *within, login).await.map_err(judge)?
            }
            ImageCall::MakeHolder => self.make_holder(image).await?,
            ImageCall::Remove { id } => self.remove_image(image, id).await?,
        }
        let found = self.inspect_image(&image.to_string()).await?;
        Ok(found.map(|found| Image {
            id: found.id.unwrap_or_default(),
            repository_digests: found.repo_digests.unwrap_or_default(),
        }))
    }

    /// Gives the names of its images. `name` is for an archive of one, besides its own.
    pub async fn import(
        &self,
        mut archive: impl Read + Send + 'static,
        name: Option<&ImageReference>,
    ) -> Result<Vec<String>, Fatal> {
        let chunks = std::iter::from_fn(move || {
            let mut chunk = Vec::new();
            let read = (&mut archive).take(1 << 20).read_to_end(&mut chunk);
            read.map(|length| (length > 0).then(|| hyper::body::Bytes::from(chunk))).transpose()
        });
        let load = self.client.import_image_stream(
            ImportImageOptions::default(),
            futures_util::stream::iter(chunks),
            None,
        );
        let failed = |why: CallError| Fatal(why.to_string());
        let said = within(LONGEST_COPY, load.try_collect::<Vec<_>>()).await.map_err(failed)?;
        let loaded = |line: String| {
            Some(line.strip_prefix("Loaded image")?.split_once(": ")?.1.trim().to_owned())
        };
        match (name, Vec::from_iter(said.into_iter().filter_map(|it| loaded(it.stream?)))) {
            (None, names) => Ok(names),
            (Some(name), names) if names.len() == 1 => {
                let tag = TagImageOptions {
                    repo: Some(name.repository.clone()),
                    tag: Some(name.version.clone()),
                };
                within(QUICK, self.client.tag_image(&names[0], Some(tag))).await.map_err(failed)?;
                Ok(vec![name.to_string()])
            }
            _ => {
                Err(Fatal("its images are loaded, but --name is for an archive of one".to_owned()))
            }
        }
    }

    async fn inspect_image(&self, name: &str) -> Result<Option<ImageInspect>, CallError> {
        within(QUICK, self.client.inspect_image(name).map(absent_as_none)).await
    }

    /// A copy keeps its tag, but not its digest.
    fn source_of(&self, image: &ImageReference) -> Option<&str> {
        self.image_source.as_deref().filter(|_| !image.version.contains(':'))
    }

    /// Brings what the source has under this name, if we have something else. With `pull_within`,
    /// the source pulls it first.
    async fn copy(
        &self,
        image: &ImageReference,
        pull_within: Option<Duration>,
        login: Option<&Login>,
    ) -> Result<(), CallError> {
        let Some(source) = self.source_of(image) else { return Ok(()) };
        let (source, name) = (within(QUICK, super::open(source)).await?, image.to_string());
        let inspect = || within(QUICK, source.inspect_image(&name).map(absent_as_none));
        let (mut theirs, ours) = (inspect().await?, self.inspect_image(&name).await?);
        let is_pulled =
            |found: &ImageInspect| found.repo_digests.as_ref().is_some_and(|all| !all.is_empty());
        if let Some(first) = pull_within.filter(|_| theirs.as_ref().is_none_or(is_pulled)) {
            self.pull(&source, image, first, login).await?;
            theirs = inspect().await?;
        }
        if theirs.is_some_and(|theirs| ours.is_none_or(|ours| ours.id != theirs.id)) {
            let load = self.client.import_image_stream(
                ImportImageOptions::default(),
                source.export_image(&name),
                None,
            );
            within(LONGEST_COPY, load.try_collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    /// Docker says nothing until the registry has answered. Dropping the stream cancels the pull.
    async fn pull(
        &self,
        by: &bollard::Docker,
        image: &ImageReference,
        first: Duration,
        login: Option<&Login>,
    ) -> Result<(), CallError> {
        let options = CreateImageOptions {
            from_image: Some(image.repository.clone()),
            tag: Some(image.version.clone()),
            ..Default::default()
        };
        let credentials = login.map(|login| DockerCredentials {
            username: Some(login.username.clone()),
            password: Some(login.password.clone()),
            ..Default::default()
        });
        let mut progress = by.create_image(Some(options), None, credentials);
        // A pull may take hours, but not this long between two signs of progress.
        let mut deadline = first.min(self.pull_stall_timeout);
        while within(deadline, progress.try_next()).await?.is_some() {
            deadline = self.pull_stall_timeout;
        }
        Ok(())
    }

    async fn make_holder(&self, image: &ImageReference) -> Result<(), CallError> {
        let archive = holder_archive().map_err(|why| CallError::Refused(why.to_string()))?;
        let body = bollard::body_full(archive.into());
        let options = CreateImageOptions {
            from_src: Some("-".to_owned()),
            repo: Some(image.to_string()),
            ..Default::default()
        };
        let progress = self.client.create_image(Some(options), Some(body), None);
        within(SLOW, progress.try_collect::<Vec<_>>()).await.map(drop)
    }

    /// Never forced, so that Docker keeps what any container uses.
    async fn remove_image(&self, image: &ImageReference, id: &str) -> Result<(), CallError> {
        let name = image.to_string();
        let has_name =
            self.inspect_image(&name).await?.is_some_and(|now| now.id.as_deref() == Some(id));
        let has_no_tag = |found: ImageInspect| found.repo_tags.unwrap_or_default().is_empty();
        let target = match has_name {
            true => &name,
            false if self.inspect_image(id).await?.is_some_and(has_no_tag) => id,
            false => return Ok(()),
        };
        let remove = self.client.remove_image(target, None::<RemoveImageOptions>, None);
        within(SLOW, remove.map(absent_as_none)).await.map(drop)
    }
}

fn judge(error: CallError) -> CallError {
    match error {
        CallError::Refused(text)
            if !LASTING.iter().any(|word| text.to_lowercase().contains(word)) =>
        {
            CallError::Unknown(text)
        }
        other => other,
    }
}
