//! A health check that the agent makes from outside, for images that have no tool for one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::docker_config::Config;
use crate::{Invalid, parse_duration, require};

pub const LABEL_PREFIX: &str = "homeport.probe.";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    pub port: u16,
    /// With one it is an HTTP GET, and without it only connects.
    pub path: Option<String>,
    pub interval: Duration,
    pub timeout: Duration,
    pub retries: u32,
    /// Failures do not count for this long, unless it has passed once.
    pub start_period: Duration,
}

impl Probe {
    /// From a container's labels. Its `healthCheck`, if it has one, gives the default timing.
    pub fn of(config: &Config) -> Result<Option<Self>, Invalid> {
        let mut probe = Self::timed_like(config);
        let labels = config.labels.iter().flatten();
        let labels =
            labels.filter_map(|(name, value)| Some((name.strip_prefix(LABEL_PREFIX)?, value)));
        let (mut count, mut targets) = (0, 0);
        for (name, value) in labels {
            count += 1;
            targets += u32::from(name == "http" || name == "tcp");
            probe.set(name, value).map_err(|expected| {
                Invalid(format!("The label {LABEL_PREFIX}{name}={value} {expected}."))
            })?;
        }
        require!(
            count == 0 || targets == 1,
            "A probe needs exactly one of the labels {LABEL_PREFIX}http and {LABEL_PREFIX}tcp."
        );
        Ok((count > 0).then_some(probe))
    }

    fn timed_like(config: &Config) -> Self {
        let (check, seconds) = (config.healthcheck.as_ref(), Duration::from_secs);
        let nanos = |nanos: i64| Duration::from_nanos(nanos.unsigned_abs());
        Self {
            port: 0,
            path: None,
            interval: check.map_or(seconds(5), |check| nanos(check.interval)),
            timeout: check.map_or(seconds(2), |check| nanos(check.timeout)),
            retries: check.and_then(|check| check.retries.try_into().ok()).unwrap_or(3),
            start_period: check.map_or(seconds(30), |check| nanos(check.start_period)),
        }
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        let port = |text: &str| text.parse().ok().filter(|port| *port != 0);
        let time = |least_millis| {
            let range = Duration::from_millis(least_millis)..=Duration::from_secs(3600);
            parse_duration(value).filter(|time| range.contains(time))
        };
        const TIME: &str = "must be a duration from 100ms to 1h";
        match name {
            "tcp" => self.port = port(value).ok_or("must be a port like 5432")?,
            "http" => {
                let (number, path) = value.split_once('/').unwrap_or((value, ""));
                let port =
                    port(number).filter(|_| path.bytes().all(|byte| byte.is_ascii_graphic()));
                self.port = port.ok_or("must be a port and a path like 8080/health")?;
                self.path = Some(format!("/{path}"));
            }
            "interval" => self.interval = time(100).ok_or(TIME)?,
            "timeout" => self.timeout = time(100).ok_or(TIME)?,
            "start-period" => self.start_period = time(0).ok_or("must be a duration up to 1h")?,
            "retries" => {
                let retries = value.parse().ok().filter(|retries| (1..=100).contains(retries));
                self.retries = retries.ok_or("must be a number from 1 to 100")?;
            }
            _ => {
                return Err(
                    "must have a name that ends in http, tcp, interval, timeout, retries or start-period",
                );
            }
        }
        Ok(())
    }
}

#[test]
fn labels_give_a_probe_or_name_their_mistake() {
    let of = |labels: &[(&str, &str)]| {
        let labels = labels.iter().map(|(k, v)| (format!("{LABEL_PREFIX}{k}"), v.to_string()));
        Probe::of(&Config { labels: Some(labels.collect()), ..Default::default() })
    };
    let probe = of(&[("http", "8080/health?deep=1"), ("interval", "1m30s")]).unwrap().unwrap();
    assert_eq!((probe.port, probe.path.as_deref()), (8080, Some("/health?deep=1")));
    assert_eq!((probe.interval.as_secs(), probe.retries), (90, 3));
    assert_eq!(of(&[]), Ok(None));
    for (labels, word) in [
        (&[("http", "80/a b\r\nX: y")][..], "probe.http"),
        (&[("tcp", "0")], "probe.tcp"),
        (&[("tcp", "1"), ("interval", "0s")], "probe.interval"),
        (&[("grpc", "1")], "probe.grpc"),
        (&[("retries", "2")], "exactly one"),
        (&[("tcp", "1"), ("http", "2")], "exactly one"),
    ] {
        assert!(of(labels).unwrap_err().0.contains(word), "{labels:?}");
    }
}
