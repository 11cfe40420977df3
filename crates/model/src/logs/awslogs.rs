//! The options of the `awslogs` driver.

use std::collections::BTreeMap;
use std::time::Duration;

use regex_lite::Regex;

use crate::{Invalid, parse_bytes, require};

#[derive(Clone, Debug)]
pub struct Awslogs {
    pub group: String,
    pub creates_group: bool,
    pub creates_stream: bool,
    prefix: Option<String>,
    stream: Option<String>,
    /// A line that matches begins an event, and any other continues one.
    first_line: Option<Regex>,
    /// How long an event waits for more lines.
    pub flush_interval: Duration,
    pub buffer_bytes: Option<u64>,
}

impl Awslogs {
    pub fn parse(options: &BTreeMap<String, String>) -> Result<Self, Invalid> {
        let mut left = options.clone();
        let mut take = |name: &str| left.remove(name).filter(|value| !value.is_empty());
        let wrong =
            |name: &str, kind: &str| Invalid(format!("The log option {name} must be {kind}."));
        let mut flag = |name, usual| match take(name).map(|text| text.to_lowercase()).as_deref() {
            None => Ok(usual),
            Some("true" | "t" | "1") => Ok(true),
            Some("false" | "f" | "0") => Ok(false),
            Some(_) => Err(wrong(name, "true or false")),
        };
        let creates_group = flag("awslogs-create-group", false)?;
        let creates_stream = flag("awslogs-create-stream", true)?;
        let group = take("awslogs-group").unwrap_or_default();
        super::check_group_name(&group)?;
        let (prefix, stream) = (take("awslogs-stream-prefix"), take("awslogs-stream"));
        prefix.iter().chain(&stream).try_for_each(|name| super::check_stream_name(name))?;

        let (format, pattern) =
            (take("awslogs-datetime-format"), take("awslogs-multiline-pattern"));
        let first_line = format.map(|format| from_strftime(&format)).or(pattern).map(|pattern| {
            Regex::new(&pattern).map_err(|why| {
                Invalid(format!("The multi-line pattern {pattern:?} is wrong: {why}."))
            })
        });
        let interval = "awslogs-force-flush-interval-seconds";
        let seconds = take(interval).map_or(Some(5), |text| text.parse().ok());
        let seconds = seconds.filter(|seconds| (1..=3600).contains(seconds));
        let buffer = take("max-buffer-size").map(|text| {
            parse_bytes(&text).ok_or_else(|| wrong("max-buffer-size", "a size like 25m"))
        });
        if take("mode").is_some_and(|mode| mode != "blocking" && mode != "non-blocking") {
            return Err(wrong("mode", "blocking or non-blocking"));
        }

        // A tag names the stream only if nothing else does.
        let tag = if prefix.is_some() || stream.is_some() { "tag" } else { "" };
        for name in ["awslogs-region", "awslogs-max-buffered-events", "awslogs-format", tag] {
            take(name);
        }
        left.retain(|_, value| !value.is_empty());
        let unknown: Vec<_> = left.into_keys().collect();
        require!(unknown.is_empty(), "The awslogs driver does not take {}.", unknown.join(", "));
        Ok(Self {
            group,
            creates_group,
            creates_stream,
            prefix,
            stream,
            first_line: first_line.transpose()?,
            flush_interval: Duration::from_secs(
                seconds.ok_or_else(|| wrong(interval, "1 to 3600"))?,
            ),
            buffer_bytes: buffer.transpose()?,
        })
    }

    pub fn stream(&self, container: &str, task: &str, runtime_id: &str) -> String {
        let prefixed = self.prefix.as_ref().map(|prefix| format!("{prefix}/{container}/{task}"));
        prefixed.or_else(|| self.stream.clone()).unwrap_or_else(|| runtime_id.to_owned())
    }

    /// `None` if each line is an event.
    pub fn begins_event(&self, line: &str) -> Option<bool> {
        Some(self.first_line.as_ref()?.is_match(line))
    }
}

/// As in Docker, the rest of the format is a regular expression already.
fn from_strftime(format: &str) -> String {
    let codes = [
        ("%a", "[A-Z][a-z]{2}"),
        ("%A", "[A-Z][a-z]{2,5}day"),
        ("%b", "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"),
        ("%B", "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"),
        ("%w", "[0-6]"),
        ("%d", r"[0-3]\d"),
        ("%j", r"[0-3]\d\d"),
        ("%m", r"[01]\d"),
        ("%y", r"\d\d"),
        ("%Y", r"\d{4}"),
        ("%H", r"[0-2]\d"),
        ("%I", r"[01]\d"),
        ("%p", "[AP]M"),
        ("%M", r"[0-5]\d"),
        ("%S", r"[0-5]\d"),
        ("%f", r"\d{6}"),
        ("%L", r"\.\d{3}"),
        ("%z", r"[+-]\d{4}"),
        ("%Z", "[A-Z]{1,4}T"),
    ];
    codes.iter().fold(format.to_owned(), |text, (code, pattern)| text.replace(code, pattern))
}

#[test]
fn options_take_effect_or_are_refused_by_name() {
    let parse = |name: &str, value: &str| {
        let options = [("awslogs-group", "/g"), (name, value)];
        Awslogs::parse(&options.map(|(name, value)| (name.into(), value.into())).into())
    };
    let dated = parse("awslogs-datetime-format", r"\[%b %d, %Y %H:%M:%S\]").unwrap();
    let begins = ["[May 01, 2017 19:00:04] A", "  at B"].map(|line| dated.begins_event(line));
    assert_eq!(begins, [Some(true), Some(false)]);
    assert_eq!(dated.stream("app", "t", "id"), "id");
    assert_eq!(parse("awslogs-stream-prefix", "p").unwrap().stream("app", "t", "id"), "p/app/t");
    assert!(parse("awslogs-create-group", "True").unwrap().creates_group);
    for name in ["awslogs-endpoint", "tag", "mode", "max-buffer-size", "awslogs-create-group"] {
        assert!(parse(name, "what").unwrap_err().0.contains(name));
    }
}
