//! What stands in, on this host, for the parts of AWS that definitions name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use aws::ecs::{EFSTransitEncryption, EFSVolumeConfiguration};

use super::Variables;
use crate::Fatal;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mappings {
    image_prefixes: BTreeMap<String, String>,
    /// By the id of a file system or of an access point.
    file_systems: BTreeMap<String, FileSystem>,
    allows_plain_nfs: bool,
    s3_directory: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FileSystem {
    Path(String),
    Nfs { server: String, export: String, options: String },
}

impl Mappings {
    pub(super) fn read(v: &mut Variables) -> Result<Self, Fatal> {
        let prefixes = r#"{"123456789012.dkr.ecr.us-east-1.amazonaws.com/": "registry.example/"}"#;
        let systems = r#"JSON like {"fs-0a1b": "nas.example:/export", "fs-2c3d": "/srv/files"}"#;
        let file_systems = |text: &str| {
            let entries: BTreeMap<String, String> = serde_json::from_str(text).ok()?;
            entries.into_iter().map(|(id, place)| Some((id, FileSystem::parse(&place)?))).collect()
        };
        let absolute = |text: &str| Some(PathBuf::from(text)).filter(|path| path.is_absolute());
        Ok(Self {
            image_prefixes: v.json("HOMEPORT_IMAGE_PREFIXES", prefixes)?.unwrap_or_default(),
            file_systems: v
                .take("HOMEPORT_EFS_VOLUMES", systems, file_systems)?
                .unwrap_or_default(),
            allows_plain_nfs: v.flag("HOMEPORT_EFS_ALLOW_PLAINTEXT", false)?,
            s3_directory: v.take("HOMEPORT_S3_DIRECTORY", "an absolute path", absolute)?,
        })
    }

    /// The longest prefix wins.
    pub fn image(&self, name: &str) -> String {
        let mut longest_first = self.image_prefixes.iter().rev();
        let mapped =
            longest_first.find_map(|(from, to)| Some(format!("{to}{}", name.strip_prefix(from)?)));
        mapped.unwrap_or_else(|| name.to_owned())
    }

    pub fn s3_object(&self, arn: &str) -> Result<String, String> {
        let object = arn.split_once(":s3:::").map(|(_, object)| object);
        let object = object.filter(|object| is_inside(object) && !object.starts_with('/'));
        let object = object.ok_or_else(|| format!("'{arn}' is not the ARN of an S3 object"))?;
        let directory = self.s3_directory.as_ref().ok_or_else(|| {
            format!("{arn} is in S3. Set HOMEPORT_S3_DIRECTORY to a directory that holds {object}")
        })?;
        Ok(directory.join(object).display().to_string())
    }

    pub fn file_system(&self, efs: &EFSVolumeConfiguration) -> Result<FileSystem, String> {
        // An access point confines its users to a directory, so it must be mapped itself.
        let access_point =
            efs.authorization_config.as_ref().and_then(|a| a.access_point_id.as_ref());
        let id = access_point.filter(|id| !id.is_empty()).unwrap_or(&efs.file_system_id);
        let mut place = self.file_systems.get(id).cloned().ok_or_else(|| {
            format!("{id} is in EFS. Map it to an NFS export or a path in HOMEPORT_EFS_VOLUMES")
        })?;
        let root = efs.root_directory.as_deref().unwrap_or_default().trim_matches('/');
        if !is_inside(root) {
            return Err(format!("the rootDirectory of {id} leaves it"));
        }
        let (FileSystem::Path(path) | FileSystem::Nfs { export: path, .. }) = &mut place;
        if !root.is_empty() {
            *path = format!("{}/{root}", path.trim_end_matches('/'));
        }

        let must_encrypt =
            efs.transit_encryption == Some(EFSTransitEncryption::Enabled) && !self.allows_plain_nfs;
        let encrypts =
            |option: &str| ["xprtsec=tls", "xprtsec=mtls", "sec=krb5p"].contains(&option);
        match &place {
            // Docker would make it, and hide that the real one is not mounted.
            FileSystem::Path(path) if !Path::new(path).is_dir() => {
                Err(format!("{id} is mapped to {path}, which is not a directory"))
            }
            FileSystem::Nfs { options, .. }
                if must_encrypt && !options.split(',').any(encrypts) =>
            {
                Err(format!(
                    "{id} asks for transitEncryption. Add xprtsec=tls to its options in \
                     HOMEPORT_EFS_VOLUMES, or set HOMEPORT_EFS_ALLOW_PLAINTEXT=true"
                ))
            }
            _ => Ok(place),
        }
    }
}

impl FileSystem {
    /// `/PATH`, or `SERVER:/EXPORT` and then perhaps a space and mount options.
    fn parse(text: &str) -> Option<Self> {
        if text.starts_with('/') {
            return Some(Self::Path(text.to_owned()));
        }
        let (place, options) = text.split_once(' ').unwrap_or((text, "nfsvers=4.1"));
        let (server, export) = place.split_once(":/").filter(|(server, _)| !server.is_empty())?;
        let (server, export) = (server.to_owned(), format!("/{export}"));
        Some(Self::Nfs { server, export, options: options.trim().to_owned() })
    }
}

fn is_inside(path: &str) -> bool {
    path.split('/').all(|part| part != "..")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mappings(text: &str) -> Mappings {
        Mappings::read(&mut Variables::parse(text, Path::new("ecs.config")).unwrap()).unwrap()
    }

    #[test]
    fn the_longest_prefix_of_an_image_wins() {
        let mapped = mappings(r#"HOMEPORT_IMAGE_PREFIXES={"ecr/": "all/", "ecr/team/": "own/"}"#);
        let images = ["ecr/team/app:1", "ecr/web", "other"].map(|name| mapped.image(name));
        assert_eq!(images, ["own/app:1", "all/web", "other"]);
    }

    #[test]
    fn an_object_cannot_leave_its_directory() {
        let mapped = mappings("HOMEPORT_S3_DIRECTORY=/srv/s3");
        assert_eq!(mapped.s3_object("arn:aws:s3:::b/a.env").as_deref(), Ok("/srv/s3/b/a.env"));
        for arn in ["arn:aws:s3:::b/../../../etc/shadow", "arn:aws:s3:::/etc/shadow", "b/a.env"] {
            assert!(mapped.s3_object(arn).is_err(), "{arn}");
        }
    }

    #[test]
    fn nfs_keeps_the_guards_of_an_efs_volume() {
        let text = r#"HOMEPORT_EFS_VOLUMES={"fs-1": "nas:/a/", "fs-2": "nas:/b xprtsec=tls"}"#;
        let map = |efs| mappings(text).file_system(&serde_json::from_value(efs).unwrap());
        let (server, options) = ("nas".to_owned(), "nfsvers=4.1".to_owned());
        let plain = map(json!({"fileSystemId": "fs-1", "rootDirectory": "/x/y"}));
        assert_eq!(plain, Ok(FileSystem::Nfs { server, export: "/a/x/y".to_owned(), options }));
        assert!(map(json!({"fileSystemId": "fs-2", "transitEncryption": "ENABLED"})).is_ok());
        for (efs, words) in [
            (json!({"fileSystemId": "fs-1", "transitEncryption": "ENABLED"}), "xprtsec=tls"),
            (json!({"fileSystemId": "fs-1", "rootDirectory": "/../b"}), "leaves it"),
            (
                json!({"fileSystemId": "fs-1", "authorizationConfig": {"accessPointId": "p"}}),
                "p is in EFS",
            ),
        ] {
            assert!(map(efs).unwrap_err().contains(words));
        }
    }
}
