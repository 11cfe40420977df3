//! One Compose service, as a task definition of one container and the settings of its service.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use aws::homeport::PublishedPort;
use serde_json::{Value, json};

use super::storage::Storage;
use super::values::{self, cpu_units, items, mib, only, pairs, seconds, texts, unsupported, words};
use super::{ONE_NETWORK, Project, all};
use crate::files::{App, Settings};
use document::{Kind, Node, nearest};

/// ECS needs to know what to set aside, and Compose does not. It is no limit.
const USUAL_RESERVATION_MIB: i32 = 64;
const KEYS: &str = "build cap_add cap_drop command container_name cpu_shares cpus deploy devices dns \
    dns_search entrypoint env_file environment expose extra_hosts healthcheck hostname image init ipc \
    labels logging mem_limit mem_reservation network_mode pid ports privileged read_only restart scale \
    security_opt shm_size stdin_open stop_grace_period sysctls tmpfs tty ulimits user volumes working_dir";

#[derive(Default)]
struct Draft {
    task: Value,
    container: Value,
    settings: Settings,
    storage: Storage,
    is_job: bool,
}

pub fn calls_others(project: &mut Project<'_>, key: &str, node: &Node) -> bool {
    let variables = environment(project, node).unwrap_or_default();
    ["depends_on", "links"].iter().any(|it| node.get(it).is_some())
        || project.names_another(key, node, &variables)
}

/// One that `is_networked` is in the default VPC, where the others find it by name.
pub fn convert(
    project: &mut Project<'_>,
    key: &str,
    node: &Node,
    is_networked: bool,
) -> Result<App> {
    let mut draft = Draft::default();
    let given = node
        .entries(key)?
        .iter()
        .filter(|(name, value)| !value.is_null() && !name.starts_with("x-"));
    all(given.map(|(name, value)| draft.take(project, name, value)))?;
    let Draft { mut task, mut container, settings, storage, is_job } = draft;
    if container["image"].is_null() {
        return Err(node.fault(format_args!(
            "{key} needs an image. Homeport builds none: build it, and name it here"
        )));
    }
    let environment = environment(project, node)?;

    container["environment"] =
        environment.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    container["name"] = key.replace('.', "-").into();
    container["mountPoints"] = storage.mounts.into();
    if !storage.tmpfs.is_empty() {
        container["linuxParameters"]["tmpfs"] = storage.tmpfs.into();
    }
    if container["memory"].is_null() && container["memoryReservation"].is_null() {
        container["memoryReservation"] = USUAL_RESERVATION_MIB.into();
    }
    task["family"] = format!("{}{key}", project.prefix).replace('.', "-").into();
    task["volumes"] = storage.volumes.into();
    let (mut ports, mut discovery) = (Vec::new(), None);
    if is_networked && task["networkMode"] != "none" {
        if !task["networkMode"].is_null() {
            return Err(node.fault(format_args!(
                "{key} cannot have a network_mode, since these services call each other"
            )));
        }
        task["networkMode"] = "awsvpc".into();
        // Services with no project's name are deployed as one project.
        let zone = format!(
            "{}.compose.internal",
            project.prefix.strip_suffix('-').unwrap_or("default").to_lowercase()
        );
        let search = container["dnsSearchDomains"].as_array().into_iter().flatten().cloned();
        container["dnsSearchDomains"] = [json!(zone)].into_iter().chain(search).collect();
        ports = publish(&mut container).ok_or_else(|| {
            node.fault(format_args!(
                "{key} can publish only single TCP ports, since these services call each other"
            ))
        })?;
        if container["portMappings"].as_array().is_some_and(|all| all.len() > ports.len()) {
            project.warn(
                node,
                &format!(
                    "{key} has a port with no host port, which only the other services can reach"
                ),
            );
        }
        discovery = Some((zone, key.to_owned()));
    }
    task["containerDefinitions"] = json!([container]);
    Ok(App {
        is_job,
        ports,
        discovery,
        ..App::new(task, settings).with_context(|| node.fault(key))?
    })
}

/// In a VPC there are no host ports, so a gateway serves them.
fn publish(container: &mut Value) -> Option<Vec<PublishedPort>> {
    let mut ports = Vec::new();
    for mapping in
        container.get_mut("portMappings").and_then(Value::as_array_mut).into_iter().flatten()
    {
        let number = |name: &str| i32::try_from(mapping[name].as_i64()?).ok();
        let (container_port, port) = (
            number("containerPort").filter(|_| mapping["protocol"] != "udp")?,
            number("hostPort").filter(|port| *port != 0),
        );
        ports.extend(port.map(|port| PublishedPort {
            port,
            container_port,
            is_tcp: true,
            host: None,
        }));
        mapping["hostPort"] = container_port.into();
    }
    Some(ports)
}

impl Draft {
    fn take(&mut self, project: &mut Project<'_>, key: &str, node: &Node) -> Result<()> {
        let (own, text) = (&mut self.container, || node.text(key));
        match key {
            "image" | "user" | "hostname" => own[key] = text()?.into(),
            "working_dir" => own["workingDirectory"] = text()?.into(),
            "command" => own[key] = words(node, key)?,
            "entrypoint" => own["entryPoint"] = words(node, key)?,
            "privileged" => own[key] = node.flag(key)?.into(),
            "read_only" => own["readonlyRootFilesystem"] = node.flag(key)?.into(),
            "tty" => own["pseudoTerminal"] = node.flag(key)?.into(),
            "stdin_open" => own["interactive"] = node.flag(key)?.into(),
            "init" => own["linuxParameters"]["initProcessEnabled"] = node.flag(key)?.into(),
            "cap_add" | "cap_drop" => {
                let names = texts(node, key)?
                    .into_iter()
                    .map(|name| name.to_uppercase().replace("CAP_", ""));
                own["linuxParameters"]["capabilities"][key.trim_start_matches("cap_")] =
                    names.collect();
            }
            "devices" => {
                own["linuxParameters"][key] =
                    items(node).iter().map(values::device).collect::<Result<_>>()?
            }
            "shm_size" => own["linuxParameters"]["sharedMemorySize"] = mib(node, key)?.into(),
            "mem_limit" => own["memory"] = mib(node, key)?.into(),
            "mem_reservation" => own["memoryReservation"] = mib(node, key)?.into(),
            "cpu_shares" => own["cpu"] = node.number::<i32>(key)?.into(),
            "cpus" => self.task["cpu"] = cpu_units(node, key)?.to_string().into(),
            "dns" => own["dnsServers"] = texts(node, key)?.into(),
            "dns_search" => own["dnsSearchDomains"] = texts(node, key)?.into(),
            "security_opt" => {
                own["dockerSecurityOptions"] =
                    texts(node, key)?.into_iter().map(|each| each.replacen('=', ":", 1)).collect()
            }
            "stop_grace_period" => own["stopTimeout"] = seconds(node, key)?.into(),
            "healthcheck" => own["healthCheck"] = values::health_check(node)?.into(),
            "ulimits" => {
                own[key] = node.entries(key)?.iter().map(values::ulimit).collect::<Result<_>>()?
            }
            "labels" => own["dockerLabels"] = mapping(node, key)?,
            "sysctls" => {
                let each = pairs(node, key, &['='])?.into_iter();
                own["systemControls"] =
                    each.map(|(name, value)| json!({"namespace": name, "value": value})).collect();
            }
            "extra_hosts" => {
                let each = pairs(node, key, &['=', ':'])?.into_iter();
                own["extraHosts"] = each.map(|(name, address)| json!({"hostname": name, "ipAddress": address.unwrap_or_default()})).collect();
            }
            "ports" => {
                own["portMappings"] = items(node)
                    .iter()
                    .map(values::ports)
                    .collect::<Result<Vec<_>>>()?
                    .concat()
                    .into()
            }
            "logging" => {
                only(node, key, &["driver", "options"])?;
                own["logConfiguration"] = json!({
                    "logDriver": node.get("driver").map_or(Ok("json-file"), |driver| driver.text("driver"))?,
                    "options": node.get("options").map(|options| mapping(options, "options")).transpose()?,
                });
            }
            "volumes" => {
                items(node).iter().try_for_each(|each| self.storage.add_volume(each, project))?
            }
            "tmpfs" => items(node).iter().try_for_each(|each| self.storage.add_tmpfs(each))?,
            "network_mode" if ["bridge", "host", "none"].contains(&text()?) => {
                self.task["networkMode"] = text()?.into()
            }
            "pid" | "ipc" if text()? == "host" => self.task[format!("{key}Mode")] = "host".into(),
            "restart" if ["always", "unless-stopped"].contains(&text()?) => {}
            "restart" if text()?.starts_with("on-failure") => {
                project.warn(node, "restart: a service's task is replaced whenever it exits")
            }
            "restart" if ["no", "false"].contains(&text()?) => self.is_job = true,
            "restart" | "network_mode" | "pid" | "ipc" => {
                return Err(unsupported(node, format_args!("{key}: {}", text()?)));
            }
            "scale" => drop(
                self.settings.insert("desiredCount".to_owned(), node.number::<i32>(key)?.into()),
            ),
            "deploy" => self.take_deploy(node)?,
            "build" => project
                .warn(node, "build is not run: the image must be on the hosts, or in a registry"),
            "container_name" => project
                .warn(node, "container_name has no effect: each task's container has its own"),
            "expose" => project.warn(node, "expose has no effect: only ports publishes a port"),
            "environment" | "env_file" => {}
            "depends_on" => project.warn(
                node,
                "depends_on sets no order: a service that starts too early is started again",
            ),
            "links" if texts(node, key)?.iter().all(|link| !link.contains(':')) => {}
            "links" | "external_links" | "networks" => {
                return Err(
                    node.fault(format_args!("{key} is not supported in this form. {ONE_NETWORK}"))
                );
            }
            _ => {
                let hint = nearest(key, KEYS.split_whitespace())
                    .filter(|name| document::is_typo(key, name));
                let hint = hint.map(|name| format!(" Did you mean {name}?")).unwrap_or_default();
                return Err(unsupported(node, format_args!("the Compose key {key:?}.{hint}")));
            }
        }
        Ok(())
    }

    fn take_deploy(&mut self, node: &Node) -> Result<()> {
        only(node, "deploy", &["mode", "replicas", "resources"])?;
        if let Some(count) = node.get("replicas") {
            self.settings
                .insert("desiredCount".to_owned(), count.number::<i32>("replicas")?.into());
        }
        match node.get("mode").map(|mode| mode.text("mode")).transpose()? {
            None | Some("replicated") => {}
            Some("global") => {
                drop(self.settings.insert("schedulingStrategy".to_owned(), "DAEMON".into()))
            }
            Some(other) => return Err(unsupported(node, format_args!("deploy.mode: {other}"))),
        }
        let Some(resources) = node.get("resources") else { return Ok(()) };
        only(resources, "deploy.resources", &["limits", "reservations"])?;
        for (kind, memory) in [("limits", "memory"), ("reservations", "memoryReservation")] {
            let Some(amounts) = resources.get(kind) else { continue };
            only(amounts, &format!("deploy.resources.{kind}"), &["cpus", "memory"])?;
            if let Some(size) = amounts.get("memory") {
                self.container[memory] = mib(size, "memory")?.into();
            }
            match amounts.get("cpus").map(|cores| cpu_units(cores, "cpus")).transpose()? {
                Some(units) if kind == "limits" => self.task["cpu"] = units.to_string().into(),
                Some(units) => self.container["cpu"] = units.into(),
                None => {}
            }
        }
        Ok(())
    }
}

fn mapping(node: &Node, name: &str) -> Result<Value> {
    Ok(pairs(node, name, &['='])?
        .into_iter()
        .map(|(key, value)| (key, value.unwrap_or_default()))
        .collect())
}

fn environment(project: &mut Project<'_>, service: &Node) -> Result<BTreeMap<String, String>> {
    let mut all = BTreeMap::new();
    for file in service.get("env_file").map(items).unwrap_or_default() {
        if let Kind::Map(_) = file.kind {
            only(file, "env_file", &["path", "required"])?;
        }
        let path = project.directory.join(file.get("path").unwrap_or(file).text("env_file")?);
        if path.exists() || file.get("required").map_or(Ok(true), |flag| flag.flag("required"))? {
            all.extend(project.variables.read_file(&path).with_context(|| file.fault("env_file"))?);
        }
    }
    let given =
        service.get("environment").map(|given| pairs(given, "environment", &['='])).transpose()?;
    for (name, value) in given.into_iter().flatten() {
        let value = value.map(str::to_owned).or_else(|| project.variables.get(name));
        all.extend(value.map(|value| (name.to_owned(), value)));
    }
    Ok(all)
}
