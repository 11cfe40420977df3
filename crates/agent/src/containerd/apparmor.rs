//! The profile that containers get on a machine with AppArmor.

use crate::program;

const OURS: &str = "homeport-default";
const DOCKERS: &str = "docker-default";
const PROFILE: &str = include_str!("apparmor.profile");

/// Docker's if it is loaded. Otherwise ours is, in place of any earlier one.
pub async fn usual_profile() -> Option<&'static str> {
    let loaded = std::fs::read_to_string("/sys/kernel/security/apparmor/profiles").ok()?;
    if loaded.lines().any(|it| it.split(' ').next() == Some(DOCKERS)) {
        return Some(DOCKERS);
    }
    let done = program::run("apparmor_parser", &["--replace", "--skip-cache"], PROFILE).await;
    done.inspect_err(|why| tracing::warn!("containers get no AppArmor profile: {why}")).ok()?;
    Some(OURS)
}
