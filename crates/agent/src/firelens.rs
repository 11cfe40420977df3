//! FireLens: the configuration of a task's own Fluent Bit or Fluentd, from its log options.

use std::collections::BTreeMap;

use aws::ecs::{FirelensConfiguration, FirelensConfigurationType};
use engine::{Firelens, Mount, Network, SecretTarget, SecretUse, TaskSpec};
use model::task_definition::{Condition, ContainerDependency};

use crate::config::Mappings;

pub const DRIVER: &str = "awsfirelens";
pub const SOCKET_DIRECTORY: &str = "/var/run";
pub const SOCKET: &str = "fluent.sock";
pub const PORT: &str = "24224";
/// These log options are for Docker's end, under the second name.
const DRIVER_OPTIONS: [(&str, &str); 3] = [
    ("log-driver-buffer-limit", "fluentd-buffer-limit"),
    ("max-buffer-size", "max-buffer-size"),
    ("mode", "mode"),
];

type Options = BTreeMap<String, String>;

/// Makes the container at `router` the one that the others' output goes through.
pub fn route(
    task: &mut TaskSpec,
    router: usize,
    settings: FirelensConfiguration,
    mappings: &Mappings,
) -> Result<(), String> {
    let mut options = settings.options.unwrap_or_default();
    let mut file = File {
        is_fluentd: settings.r#type == FirelensConfigurationType::Fluentd,
        text: String::new(),
    };
    let (directory, name) =
        file.choose(("/fluent-bit/etc", "fluent-bit.conf"), ("/fluentd/etc", "fluent.conf"));
    file.inputs(task.network)?;

    let (router_name, runtime_name) =
        (task.containers[router].name.clone(), task.containers[router].runtime_name.clone());
    let (mut outputs, mut secrets) = (Vec::new(), Vec::new());
    for container in &mut task.containers {
        let Some(log) =
            container.host_config.log_config.as_mut().filter(|log| log.r#type == DRIVER)
        else {
            continue;
        };
        if container.name == router_name {
            return Err(format!("the log router {router_name} cannot itself use {DRIVER}"));
        }
        let (mut own, tag) =
            (std::mem::take(&mut log.config), format!("{}-firelens", container.name));
        log.config.extend(
            DRIVER_OPTIONS
                .iter()
                .filter_map(|(from, to)| Some((to.to_string(), own.remove(*from)?))),
        );
        log.config.insert("tag".to_owned(), format!("{tag}-{}", task.id));
        let pattern = tag + file.choose("*", "**");
        file.filters(&pattern, own.remove("include-pattern"), own.remove("exclude-pattern"))?;
        // As in ECS, the router reads these from its environment, so its file has no secret.
        for SecretUse { value_from, target } in std::mem::take(&mut container.secrets) {
            let SecretTarget::LogOption(option) = target else {
                container.secrets.push(SecretUse { value_from, target });
                continue;
            };
            let name = format!("FIRELENS_SECRET_{}", secrets.len());
            own.insert(
                option,
                file.choose(format!("${{{name}}}"), format!("\"#{{ENV['{name}']}}\"")),
            );
            secrets.push(SecretUse { value_from, target: SecretTarget::Variable(name) });
        }
        outputs.push((pattern, own));
        container.firelens = Some(Firelens::Source { router: runtime_name.clone() });
        if container.depends_on.iter().all(|each| each.container_name != router_name) {
            container.depends_on.push(ContainerDependency {
                container_name: router_name.clone(),
                condition: Condition::Start,
            });
        }
    }
    task.containers[router].secrets.extend(secrets);
    if options.remove("enable-ecs-log-metadata").is_none_or(|text| text != "false") {
        file.metadata(task)?;
    }
    let included = match (
        options.remove("config-file-type").as_deref(),
        options.remove("config-file-value"),
    ) {
        (None, None) => None,
        (Some("file"), Some(path)) => Some(path),
        (Some("s3"), Some(arn)) => {
            let (source, target) =
                (mappings.s3_object(&arn)?, format!("{directory}/external.conf"));
            task.containers[router].mounts.push(Mount {
                source,
                target: target.clone(),
                read_only: true,
            });
            Some(target)
        }
        _ => {
            return Err(
                "FireLens needs a config-file-type of file or s3, with a config-file-value"
                    .to_owned(),
            );
        }
    };
    if let Some(path) = included {
        file.text += &format!("{} {}\n\n", file.choose("@INCLUDE", "@include"), one_line(&path)?);
    }
    if let Some(unknown) = options.keys().next() {
        return Err(format!("FireLens has no option {unknown}"));
    }
    outputs.into_iter().try_for_each(|(pattern, own)| file.output(&pattern, own))?;
    task.containers[router].firelens =
        Some(Firelens::Router { path: format!("{directory}/{name}"), configuration: file.text });
    Ok(())
}

struct File {
    is_fluentd: bool,
    text: String,
}

impl File {
    fn choose<T>(&self, fluent_bit: T, fluentd: T) -> T {
        if self.is_fluentd { fluentd } else { fluent_bit }
    }

    fn inputs(&mut self, network: Network) -> Result<(), String> {
        let socket = format!("{SOCKET_DIRECTORY}/{SOCKET}");
        let (plugin, path) = self.choose(("forward", "unix_path"), ("unix", "path"));
        self.section(Kind::Input, plugin, "", &[(path, &socket)], "")?;
        // On the host's network the ports would be everybody's.
        if network == Network::Bridge {
            let (listen, port) = self.choose(("Listen", "Port"), ("bind", "port"));
            self.section(Kind::Input, "forward", "", &[(listen, "0.0.0.0"), (port, PORT)], "")?;
            if !self.is_fluentd {
                let check =
                    [("Tag", "firelens-healthcheck"), (listen, "127.0.0.1"), (port, "8877")];
                self.section(Kind::Input, "tcp", "", &check, "")?;
                self.section(Kind::Output, "null", "firelens-healthcheck", &[], "")?;
            }
        }
        Ok(())
    }

    fn filters(
        &mut self,
        pattern: &str,
        include: Option<String>,
        exclude: Option<String>,
    ) -> Result<(), String> {
        for (names, regex) in [(("Regex", "regexp"), include), (("Exclude", "exclude"), exclude)] {
            let Some(regex) = regex else { continue };
            match self.is_fluentd {
                true => {
                    let inner = inner(names.1, &[("key", "log"), ("pattern", &regex)])?;
                    self.section(Kind::Filter, "grep", pattern, &[], &inner)?;
                }
                false => self.section(
                    Kind::Filter,
                    "grep",
                    pattern,
                    &[(names.0, &format!("log {regex}"))],
                    "",
                )?,
            }
        }
        Ok(())
    }

    fn metadata(&mut self, task: &TaskSpec) -> Result<(), String> {
        let cluster = model::Arn::parse(&task.arn).and_then(|arn| arn.parent).unwrap_or_default();
        let definition = format!("{}:{}", task.family, task.revision);
        let fields = [
            ("ecs_cluster", cluster),
            ("ecs_task_arn", &task.arn),
            ("ecs_task_definition", &definition),
        ];
        if self.is_fluentd {
            return self.section(
                Kind::Filter,
                "record_transformer",
                "**",
                &[],
                &inner("record", &fields)?,
            );
        }
        let records = fields.map(|(name, value)| format!("{name} {value}"));
        self.section(
            Kind::Filter,
            "record_modifier",
            "*",
            &records.each_ref().map(|each| ("Record", &**each)),
            "",
        )
    }

    /// With no options, the user's own file says where the output goes.
    fn output(&mut self, pattern: &str, mut options: Options) -> Result<(), String> {
        let key = self.choose("Name", "@type");
        let given = options.keys().find(|name| name.eq_ignore_ascii_case(key)).cloned();
        let Some(plugin) = given.and_then(|name| options.remove(&name)) else {
            return options
                .is_empty()
                .then_some(())
                .ok_or(format!("the {DRIVER} options lack {key}"));
        };
        let options: Vec<_> = options.iter().map(|(name, value)| (&**name, &**value)).collect();
        self.section(Kind::Output, &plugin, pattern, &options, "")
    }

    fn section(
        &mut self,
        kind: Kind,
        plugin: &str,
        pattern: &str,
        options: &[(&str, &str)],
        inner: &str,
    ) -> Result<(), String> {
        let name = match kind {
            Kind::Input => self.choose("INPUT", "source"),
            Kind::Filter => self.choose("FILTER", "filter"),
            Kind::Output => self.choose("OUTPUT", "match"),
        };
        let (plugin, options) = (one_line(plugin)?, lines(options, 4)?);
        self.text += &match (self.is_fluentd, pattern) {
            (true, _) => {
                let head = format!("{name} {pattern}");
                format!("<{}>\n    @type {plugin}\n{options}{inner}</{name}>\n\n", head.trim_end())
            }
            (false, "") => format!("[{name}]\n    Name {plugin}\n{options}\n"),
            (false, _) => format!("[{name}]\n    Name {plugin}\n    Match {pattern}\n{options}\n"),
        };
        Ok(())
    }
}

enum Kind {
    Input,
    Filter,
    Output,
}

fn inner(name: &str, options: &[(&str, &str)]) -> Result<String, String> {
    Ok(format!("    <{name}>\n{}    </{name}>\n", lines(options, 8)?))
}

fn lines(options: &[(&str, &str)], indent: usize) -> Result<String, String> {
    options
        .iter()
        .map(|(name, value)| {
            Ok(format!("{:indent$}{} {}\n", "", one_line(name)?, one_line(value)?))
        })
        .collect()
}

/// A second line would be a setting of its own.
fn one_line(text: &str) -> Result<&str, String> {
    (!text.contains(['\n', '\r']))
        .then_some(text)
        .ok_or_else(|| "a FireLens option has a line break".to_owned())
}
