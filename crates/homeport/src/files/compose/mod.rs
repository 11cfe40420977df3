//! A Compose file, each of whose services becomes an ECS service.

mod service;
mod storage;
mod values;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Loaded;
use document::Node;
use variables::Variables;

const ONE_NETWORK: &str = "All services share one network, on which each has its own name";
const MOST_FAULTS: usize = 20;
const MOST_SERVICES: usize = 100;

struct Project<'a> {
    root: &'a Node,
    directory: PathBuf,
    /// As Compose would have it.
    name: String,
    /// Of its services' names. It is empty unless the user has named the project.
    prefix: String,
    variables: Variables,
    warnings: Vec<String>,
}

pub fn load(root: &Node, path: &Path, name: Option<&str>) -> Result<Loaded> {
    let directory = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
    let (mut variables, mut root) = (Variables::default(), root.clone());
    if directory.join(".env").is_file() {
        variables.defaults = variables.read_file(&directory.join(".env"))?;
    }
    variables.fill(&mut root)?;

    let given = root.get("name").map(|name| name.text("name")).transpose()?;
    let given = name
        .map(str::to_owned)
        .or(variables.get("COMPOSE_PROJECT_NAME"))
        .or(given.map(str::to_owned));
    let folder =
        directory.canonicalize()?.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let folder = folder.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c), "");
    let mut project = Project {
        root: &root,
        directory,
        prefix: given.as_ref().map(|name| format!("{name}-")).unwrap_or_default(),
        name: given.unwrap_or_else(|| folder.trim_start_matches(['-', '_']).to_owned()),
        variables,
        warnings: Vec::new(),
    };
    if let Some(networks) = root.get("networks") {
        return Err(networks.fault(format_args!("networks is not supported. {ONE_NETWORK}")));
    }
    values::only(&root, "(top level)", &["name", "services", "version", "volumes"])?;
    let services = project.services()?;
    if !(1..=MOST_SERVICES).contains(&services.len()) {
        return Err(
            root.fault(format_args!("a Compose file must have 1 to {MOST_SERVICES} services"))
        );
    }
    let calls = |(key, node): &(String, Node)| service::calls_others(&mut project, key, node);
    let is_networked = services.iter().any(calls);
    let apps = all(services
        .iter()
        .map(|(key, node)| service::convert(&mut project, key, node, is_networked)))?;
    let overlays = ["yaml", "yml"].map(|kind| path.with_extension(format!("override.{kind}")));
    for overlay in overlays.iter().filter(|each| each.exists()) {
        project.warnings.push(format!("{} is not read. Merge it into the file", overlay.display()));
    }
    let unset = project
        .variables
        .unset
        .iter()
        .map(|name| format!("the variable {name} is not set, so it is blank"));
    Ok(Loaded { apps, warnings: unset.chain(project.warnings).collect() })
}

/// Names every fault, so that a file need not be mended one run at a time.
fn all<T>(outcomes: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut faults = Vec::new();
    let values = outcomes
        .filter_map(|each| each.map_err(|error| faults.push(format!("{error:#}"))).ok())
        .collect();
    faults.truncate(MOST_FAULTS);
    anyhow::ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(values)
}

impl<'a> Project<'a> {
    fn services(&self) -> Result<&'a [(String, Node)]> {
        self.root.get("services").map_or(Ok(&[]), |all| all.entries("services"))
    }

    fn warn(&mut self, node: &Node, message: &str) {
        self.warnings.push(node.fault(message).to_string());
    }

    /// Compose needs no key for one service to call another, so this looks for their names as hosts.
    fn names_another(
        &self,
        own: &str,
        node: &Node,
        environment: &BTreeMap<String, String>,
    ) -> bool {
        let commands =
            ["command", "entrypoint"].into_iter().filter_map(|key| Some((key, node.get(key)?)));
        let commands = commands.flat_map(|(key, line)| {
            values::texts(line, key).into_iter().flatten().map(move |word| (key, word))
        });
        let mut settings =
            environment.iter().map(|(name, value)| (&**name, &**value)).chain(commands);
        let others =
            || self.services().unwrap_or_default().iter().filter(|(other, _)| other != own);
        settings
            .any(|(setting, value)| others().any(|(other, _)| names_host(setting, value, other)))
    }
}

fn names_host(setting: &str, value: &str, host: &str) -> bool {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_for_host = ["HOST", "ADDR", "SERVER", "URL", "ENDPOINT", "BROKER"]
        .iter()
        .any(|word| setting.to_uppercase().contains(word));
    let mut uses =
        value.match_indices(host).map(|(at, _)| (&value[..at], &value[at + host.len()..]));
    (is_for_host && value == host)
        || uses.any(|(before, after)| {
            let has_port = after
                .strip_prefix(':')
                .is_some_and(|port| port.starts_with(|c: char| c.is_ascii_digit()));
            let is_user = before.ends_with("://")
                && after.split('/').next().is_some_and(|rest| rest.contains('@'));
            let follows_mark =
                ["://", "@", "host=", "Host=", "Server="].iter().any(|mark| before.ends_with(mark));
            !before.ends_with(is_name)
                && !after.starts_with(is_name)
                && !is_user
                && (has_port || follows_mark)
        })
}
