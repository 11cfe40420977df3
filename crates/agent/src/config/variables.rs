//! `ecs.config` as people write it, under the environment, which outranks it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::Fatal;

const ENVIRONMENT: &str = "the environment";
const DEFAULT_FILE: &str = "/etc/ecs/ecs.config";

/// Each variable that has not been read yet, with its value and where that was written.
#[derive(Default)]
pub struct Variables(BTreeMap<String, (String, String)>);

impl Variables {
    /// Only a file that the user named has to exist.
    pub fn load(file: Option<&Path>) -> Result<Self, Fatal> {
        let path = file.unwrap_or(Path::new(DEFAULT_FILE));
        let text = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && file.is_none() => String::new(),
            read => {
                read.map_err(|error| Fatal(format!("cannot read {}: {error}", path.display())))?
            }
        };
        let mut variables = Self::parse(&text, path)?;
        for (name, value) in std::env::vars_os() {
            if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
                variables.set(name, value, ENVIRONMENT.to_owned());
            }
        }
        Ok(variables)
    }

    pub fn warn_of_the_rest(&self) {
        for (name, (_, origin)) in &self.0 {
            // In the environment, other HOMEPORT_ names are flags.
            if name.starts_with("ECS_") || origin != ENVIRONMENT {
                tracing::warn!("{name} (from {origin}) has no effect on Homeport's agent");
            }
        }
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self, Fatal> {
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

    pub fn text(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).map(|(value, _)| value)
    }

    pub fn take<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Fatal> {
        let Some((value, origin)) = self.0.remove(name) else { return Ok(None) };
        let found =
            if name.contains("AUTH_DATA") { String::new() } else { format!(", not {value:?}") };
        let wrong = || Fatal(format!("{origin}: {name} must be {expected}{found}"));
        parse(&value).map(Some).ok_or_else(wrong)
    }

    /// As `take`, for a reader that says itself what is wrong.
    pub fn read<T>(
        &mut self,
        name: &str,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Fatal> {
        let Some((value, origin)) = self.0.remove(name) else { return Ok(None) };
        read(&value).map(Some).map_err(|cause| Fatal(format!("{origin}: {name}: {cause}")))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool, Fatal> {
        let parse = |text: &str| match text.to_lowercase().as_str() {
            "true" | "t" | "1" => Some(true),
            "false" | "f" | "0" => Some(false),
            _ => None,
        };
        Ok(self.take(name, "true or false", parse)?.unwrap_or(default))
    }

    pub fn duration(&mut self, name: &str, default_seconds: u64) -> Result<Duration, Fatal> {
        let duration = self.take(name, "a duration like 90s or 1h30m", model::parse_duration)?;
        Ok(duration.unwrap_or(Duration::from_secs(default_seconds)))
    }

    pub fn json<T: DeserializeOwned>(
        &mut self,
        name: &str,
        example: &str,
    ) -> Result<Option<T>, Fatal> {
        self.take(name, &format!("JSON like {example}"), |text| serde_json::from_str(text).ok())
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
        // Inside a string of bare JSON, `#` is text.
        let is_in_string = |before: &str| before.replace("\\\"", "").matches('"').count() % 2 == 1;
        let starts_comment = |before: &str| before.ends_with([' ', '\t']) && !is_in_string(before);
        let comment = value.match_indices('#').find(|(at, _)| starts_comment(&value[..*at]));
        comment.map_or(value, |(at, _)| value[..at].trim_end())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::config::Config;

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

    #[test]
    fn a_login_is_read_in_both_forms_and_never_echoed() {
        for data in [
            r#"{"https://index.docker.io/v1/": {"username": "me", "password": "a:b # c"}}"#,
            r#"'{"docker.io": {"auth": "bWU6YTpiICMgYw==", "email": ""}}'"#,
        ] {
            let login = &read(&format!("ECS_ENGINE_AUTH_DATA={data}")).unwrap().logins["docker.io"];
            assert_eq!((login.username.as_str(), login.password.as_str()), ("me", "a:b # c"));
        }
        assert!(!read("ECS_ENGINE_AUTH_DATA={hunter2").unwrap_err().contains("hunter2"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn quotes_keep_whatever_is_inside(value in "[^'/\\r\\n]+", comment in "( #[a-z' ]*)?") {
            prop_assert_eq!(read(&format!("ECS_CLUSTER='{value}'{comment}")).unwrap().cluster, value);
        }
    }
}
