//! The agent's settings, from `ecs.config` and the environment, which outranks it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use aws::client::Endpoint;
use aws::sigv4::AccessKey;

use crate::Fatal;

pub const DEFAULT_FILE: &str = "/etc/ecs/ecs.config";

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub cluster: String,
    pub server: Option<Endpoint>,
    pub access_key: Option<AccessKey>,
    pub region: String,
    pub docker_host: String,
    pub reserved_memory_mib: u32,
    pub reserved_ports: Vec<u16>,
    pub reserved_udp_ports: Vec<u16>,
    pub stop_timeout: Duration,
    pub cleanup_wait: Duration,
}

impl Config {
    /// Only a file that the user named has to exist.
    pub fn load(file: Option<&Path>) -> Result<Self, Fatal> {
        let path = file.unwrap_or(Path::new(DEFAULT_FILE));
        let text = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && file.is_none() => String::new(),
            read => {
                read.map_err(|error| Fatal(format!("cannot read {}: {error}", path.display())))?
            }
        };
        let mut variables = Variables::parse(&text, path)?;
        for (name, value) in std::env::vars_os() {
            if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
                variables.set(name, value, "the environment".to_owned());
            }
        }
        let config = Self::from_variables(&mut variables)?;
        for (name, (_, origin)) in variables.0.iter().filter(|(name, _)| name.starts_with("ECS_")) {
            tracing::warn!("{name} (from {origin}) has no effect on Homeport's agent");
        }
        Ok(config)
    }

    fn from_variables(variables: &mut Variables) -> Result<Self, Fatal> {
        let key = variables.text("AWS_ACCESS_KEY_ID").zip(variables.text("AWS_SECRET_ACCESS_KEY"));
        let region = variables.text("AWS_REGION").or(variables.text("AWS_DEFAULT_REGION"));
        let docker_host = variables.text("DOCKER_HOST");
        let address = "an address like http://127.0.0.1:7327";
        let (ports, duration) = ("a list like [22, 80]", "a duration like 90s or 1h30m");
        let parse_ports = |text: &str| serde_json::from_str(text).ok();
        let parse_duration =
            |text: &str| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
        Ok(Self {
            cluster: variables.text("ECS_CLUSTER").unwrap_or_else(|| "default".to_owned()),
            server: variables.take("ECS_BACKEND_HOST", address, |text| text.parse().ok())?,
            access_key: key.map(|(id, secret)| AccessKey { id, secret }),
            region: region.unwrap_or_else(|| "us-east-1".to_owned()),
            docker_host: docker_host.unwrap_or_else(|| "unix:///var/run/docker.sock".to_owned()),
            reserved_memory_mib: variables
                .take("ECS_RESERVED_MEMORY", "a number of MiB", |text| text.parse().ok())?
                .unwrap_or(0),
            reserved_ports: variables
                .take("ECS_RESERVED_PORTS", ports, parse_ports)?
                .unwrap_or_else(|| vec![22, 2375, 2376, 51678, 51679]),
            reserved_udp_ports: variables
                .take("ECS_RESERVED_PORTS_UDP", ports, parse_ports)?
                .unwrap_or_default(),
            stop_timeout: variables
                .take("ECS_CONTAINER_STOP_TIMEOUT", duration, parse_duration)?
                .unwrap_or(Duration::from_secs(30)),
            cleanup_wait: variables
                .take("ECS_ENGINE_TASK_CLEANUP_WAIT_DURATION", duration, parse_duration)?
                .unwrap_or(Duration::from_secs(3 * 3600)),
        })
    }
}

/// Each variable that has not been read yet, with its value and where that was written.
#[derive(Default)]
struct Variables(BTreeMap<String, (String, String)>);

impl Variables {
    fn parse(text: &str, path: &Path) -> Result<Self, Fatal> {
        let mut variables = Self::default();
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let origin = format!("{}, line {number}", path.display());
            let (name, value) = (line.strip_prefix("export ").unwrap_or(line).split_once('='))
                .ok_or_else(|| Fatal(format!("{origin}: expected NAME=value")))?;
            variables.set(name.trim().to_owned(), unquote(value.trim()).to_owned(), origin);
        }
        Ok(variables)
    }

    /// As for Amazon's agent, an empty value is no value.
    fn set(&mut self, name: String, value: String, origin: String) {
        if !value.is_empty() {
            self.0.insert(name, (value, origin));
        }
    }

    fn text(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).map(|(value, _)| value)
    }

    fn take<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Fatal> {
        let Some((value, origin)) = self.0.remove(name) else { return Ok(None) };
        let wrong = || Fatal(format!("{origin}: {name} must be {expected}, not {value:?}"));
        parse(&value).map(Some).ok_or_else(wrong)
    }
}

/// Drops the quotes around a value, and a comment after it.
fn unquote(value: &str) -> &str {
    let is_comment = |rest: &str| rest.is_empty() || rest.trim_start().starts_with('#');
    let quoted = ['"', '\''].into_iter().find_map(|quote| {
        let inside = value.strip_prefix(quote)?;
        let (end, _) =
            inside.match_indices(quote).find(|(end, _)| is_comment(&inside[end + 1..]))?;
        Some(&inside[..end])
    });
    quoted.unwrap_or_else(|| {
        let comment = value.match_indices('#').find(|(at, _)| value[..*at].ends_with([' ', '\t']));
        comment.map_or(value, |(at, _)| value[..at].trim_end())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(text: &str) -> Result<Config, String> {
        Variables::parse(text, Path::new("ecs.config"))
            .and_then(|mut variables| Config::from_variables(&mut variables))
            .map_err(|fatal| fatal.0)
    }

    #[test]
    fn a_file_is_read_as_people_write_it() {
        let clean = read("ECS_CLUSTER=prod\nECS_CONTAINER_STOP_TIMEOUT=90s\n").unwrap();
        assert_eq!((clean.cluster.as_str(), clean.stop_timeout.as_secs()), ("prod", 90));
        let messy = "\u{feff}# ours\r\nECS_CLUSTER=old\r\n\r\n export ECS_CLUSTER = \"prod\" # new\r\n\
                     ECS_CONTAINER_STOP_TIMEOUT=1m30s\t# slow\r\nECS_RESERVED_MEMORY=";
        assert_eq!(read(&messy.replace("\r\n", "\r")), Ok(clean.clone()));
        assert_eq!(read(messy), Ok(clean));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        assert_eq!(
            read("\nECS_CLUSTER prod"),
            Err("ecs.config, line 2: expected NAME=value".into())
        );
        assert_eq!(
            read("ECS_RESERVED_MEMORY=1GB").unwrap_err(),
            "ecs.config, line 1: ECS_RESERVED_MEMORY must be a number of MiB, not \"1GB\""
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn quotes_keep_whatever_is_inside(value in "[^'\\r\\n]+", comment in "( #[a-z' ]*)?") {
            prop_assert_eq!(read(&format!("ECS_CLUSTER='{value}'{comment}")).unwrap().cluster, value);
        }
    }
}
