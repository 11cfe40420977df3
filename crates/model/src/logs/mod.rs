//! CloudWatch Logs' vocabulary.

mod awslogs;
mod filter;

pub use awslogs::Awslogs;
pub use filter::FilterPattern;

use crate::{Invalid, require};

/// CloudWatch counts each event as this much longer than its text.
pub const EVENT_OVERHEAD_BYTES: usize = 26;

/// Where containers with no log configuration write. Each service has its own, so that one's flood
/// does not cost the others their history.
pub fn usual_group(cluster: &str, service: Option<&str>) -> String {
    let name = format!("/homeport/{cluster}/{}", service.unwrap_or_default());
    format!("{:.512}", name.trim_end_matches('/'))
}

/// Whether the output of a container with this log driver comes to the server.
pub fn is_shipped(driver: Option<&str>) -> bool {
    matches!(driver, None | Some("awslogs" | "json-file"))
}

pub fn check_group_name(name: &str) -> Result<(), Invalid> {
    let is_plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-/.#".contains(&b));
    require!(
        is_plain && (1..=512).contains(&name.len()),
        "A log group's name has 1 to 512 letters, digits and _-/.#, which {name:?} does not."
    );
    Ok(())
}

pub fn check_stream_name(name: &str) -> Result<(), Invalid> {
    require!(
        !name.contains([':', '*', '\0']) && (1..=512).contains(&name.chars().count()),
        "A log stream's name has 1 to 512 characters and no : or *, which {name:?} does not."
    );
    Ok(())
}
