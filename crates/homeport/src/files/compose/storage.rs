//! A Compose service's `volumes` and `tmpfs`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::Project;
use super::values::{bytes_as_mib, mib, only, pairs, unsupported};
use document::{Kind, Node};

/// ECS needs a size, and Compose does not.
const USUAL_TMPFS_MIB: i32 = 256;

#[derive(Default)]
pub struct Storage {
    pub volumes: Vec<Value>,
    pub mounts: Vec<Value>,
    pub tmpfs: Vec<Value>,
}

impl Storage {
    pub fn add_tmpfs(&mut self, node: &Node) -> Result<()> {
        let text = node.text("tmpfs")?;
        let (path, options) = text.split_once(':').unwrap_or((text, ""));
        let options = options.split(',').filter(|option| !option.is_empty());
        let (sizes, options): (Vec<_>, Vec<_>) =
            options.partition(|option| option.starts_with("size="));
        let size = sizes
            .last()
            .map_or(Some(USUAL_TMPFS_MIB), |size| bytes_as_mib(size.trim_start_matches("size=")));
        let size = size.ok_or_else(|| node.fault("the size of tmpfs must be like 64m"))?;
        self.tmpfs.push(json!({"containerPath": path, "size": size, "mountOptions": options}));
        Ok(())
    }

    pub fn add_volume(&mut self, node: &Node, project: &Project<'_>) -> Result<()> {
        let (source, target, is_read_only, is_bind) = match &node.kind {
            Kind::Text(text) => match text.split(':').collect::<Vec<_>>()[..] {
                [target] => (None, target, false, false),
                [source, target]
                | [source, target, "rw" | "cached" | "delegated" | "consistent"] => {
                    (Some(source), target, false, false)
                }
                [source, target, "ro"] => (Some(source), target, true, false),
                _ => {
                    return Err(unsupported(
                        node,
                        format_args!("the options of the volume {text:?}"),
                    ));
                }
            },
            _ => {
                only(node, "volumes", &["read_only", "source", "target", "tmpfs", "type"])?;
                let field = |name| node.get(name).map(|value| value.text(name)).transpose();
                let target =
                    field("target")?.ok_or_else(|| node.fault("a volume needs a target"))?;
                let is_read_only =
                    node.get("read_only").map(|flag| flag.flag("read_only")).transpose()?
                        == Some(true);
                match field("type")?.unwrap_or("volume") {
                    "tmpfs" => return self.add_long_tmpfs(node, target, is_read_only),
                    kind @ ("bind" | "volume") => {
                        (field("source")?, target, is_read_only, kind == "bind")
                    }
                    other => {
                        return Err(unsupported(node, format_args!("volumes of type {other}")));
                    }
                }
            }
        };
        let name = format!("volume-{}", self.volumes.len());
        let volume = match source {
            None => json!({"name": name}),
            Some(path) if is_bind || path.starts_with(['/', '.', '~']) => {
                json!({"name": name, "host": {"sourcePath": host_path(&project.directory, path)}})
            }
            Some(key) => named(node, key, project)?,
        };
        self.mounts.push(json!({"sourceVolume": volume["name"], "containerPath": target, "readOnly": is_read_only}));
        if !self.volumes.contains(&volume) {
            self.volumes.push(volume);
        }
        Ok(())
    }

    fn add_long_tmpfs(&mut self, node: &Node, target: &str, is_read_only: bool) -> Result<()> {
        let settings = node.get("tmpfs");
        settings.map(|settings| only(settings, "tmpfs", &["size"])).transpose()?;
        let size = settings
            .and_then(|each| each.get("size"))
            .map_or(Ok(USUAL_TMPFS_MIB), |size| mib(size, "size"))?;
        let options: Vec<_> = is_read_only.then_some("ro").into_iter().collect();
        self.tmpfs.push(json!({"containerPath": target, "size": size, "mountOptions": options}));
        Ok(())
    }
}

fn host_path(directory: &Path, path: &str) -> String {
    let in_home =
        path.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    in_home
        .unwrap_or_else(|| directory.join(path))
        .components()
        .collect::<PathBuf>()
        .display()
        .to_string()
}

/// Under the name that Compose gave it, so that its data is still there.
fn named(user: &Node, key: &str, project: &Project<'_>) -> Result<Value> {
    let declared = project
        .root
        .get("volumes")
        .map(|all| all.entries("volumes"))
        .transpose()?
        .unwrap_or_default();
    let (_, node) = (declared.iter().find(|(name, _)| name == key)).ok_or_else(|| {
        user.fault(format_args!("the volume {key} is not among the file's volumes"))
    })?;
    only(node, "volumes", &["driver", "driver_opts", "external", "labels", "name"])?;
    let is_external =
        node.get("external").map(|flag| flag.flag("external")).transpose()? == Some(true);
    let field = |name| node.get(name).map(|value| value.text(name)).transpose();
    let usual = if is_external { key.to_owned() } else { format!("{}_{key}", project.name) };
    let mut docker =
        json!({"scope": "shared", "autoprovision": !is_external, "driver": field("driver")?});
    for (from, to) in [("driver_opts", "driverOpts"), ("labels", "labels")] {
        if let Some(given) = node.get(from) {
            let given = pairs(given, from, &['='])?.into_iter();
            docker[to] = json!(
                given
                    .map(|(name, value)| (name, value.unwrap_or_default()))
                    .collect::<BTreeMap<_, _>>()
            );
        }
    }
    Ok(json!({"name": field("name")?.unwrap_or(&usual), "dockerVolumeConfiguration": docker}))
}
