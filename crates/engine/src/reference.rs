use std::fmt;

/// An image's name, safe to put in a URL. Docker Hub's names are in their short form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageReference {
    pub repository: String,
    /// A tag or a digest. Asked for neither, Docker would pull every tag.
    pub version: String,
}

impl ImageReference {
    pub fn parse(text: &str) -> Option<Self> {
        let is_part = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
        };
        let (name, digest) = text.split_once('@').map_or((text, None), |(n, d)| (n, Some(d)));
        if !name.split('/').all(is_part) || digest.is_some_and(|d| !is_part(d) || !d.contains(':'))
        {
            return None;
        }
        // A colon before the last slash belongs to the registry's port.
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (repository, tag) = tagged.unwrap_or((name, "latest"));
        let mut repository = repository;
        for prefix in ["index.docker.io/", "docker.io/"] {
            repository = repository.strip_prefix(prefix).unwrap_or(repository);
        }
        let official = repository.strip_prefix("library/").filter(|rest| !rest.contains('/'));
        let repository = official.unwrap_or(repository).to_owned();
        (!tag.is_empty()).then(|| Self { repository, version: digest.unwrap_or(tag).to_owned() })
    }

    pub fn is_digest(&self) -> bool {
        self.version.contains(':')
    }

    /// The host that serves it.
    pub fn registry(&self) -> &str {
        let first = self.repository.split_once('/').map(|(first, _)| first);
        first
            .filter(|first| first.contains(['.', ':']) || *first == "localhost")
            .unwrap_or("docker.io")
    }

    pub(crate) fn is_in_ecr(&self) -> bool {
        self.registry().contains(".dkr.ecr") || self.registry().contains(".dkr-ecr")
    }

    /// The digest by which this repository knows an image.
    pub(crate) fn digest_among(&self, repository_digests: &[String]) -> Option<String> {
        if self.is_digest() {
            return Some(self.version.clone());
        }
        let known = repository_digests.iter().filter_map(|each| Self::parse(each));
        known.into_iter().find(|each| each.repository == self.repository).map(|each| each.version)
    }
}

impl fmt::Display for ImageReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.repository, if self.is_digest() { '@' } else { ':' }, self.version)
    }
}

#[test]
fn names_are_completed_or_refused() {
    let parse = |text| ImageReference::parse(text).map(|image| image.to_string());
    for (text, complete) in [
        ("nginx", "nginx:latest"),
        ("docker.io/library/nginx:1", "nginx:1"),
        ("localhost:5000/app", "localhost:5000/app:latest"),
        ("team/app:1@sha256:abc", "team/app@sha256:abc"),
    ] {
        assert_eq!(parse(text).as_deref(), Some(complete));
    }
    for text in ["", "../containers/x", "app#x", "a//b", "app:", "app@", "app@x/y:z", "/app"] {
        assert_eq!(parse(text), None, "{text}");
    }
}
