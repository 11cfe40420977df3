//! Secrets Manager's secrets and SSM's parameters. Their values are in the vault.

pub mod manager;
pub mod parameters;

use crate::{Error, Result};

/// Of one secret or parameter. Beyond it the oldest that is not in use goes.
const MOST_VERSIONS: usize = 100;
const LARGEST_BYTES: usize = 64 << 10;

fn check_size(value: &[u8]) -> Result<()> {
    match value.len() {
        1..=LARGEST_BYTES => Ok(()),
        _ => Err(Error::Coded(
            "ValidationException",
            format!("A value has 1 to {LARGEST_BYTES} bytes."),
        )),
    }
}

/// What follows `KIND` in an ARN of this account, in any region. `None` if it is another's.
fn own_resource<'a>(
    state: &crate::State,
    arn: &'a str,
    service: &str,
    kind: &str,
) -> Option<&'a str> {
    match arn.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", _, of, _, account, resource] if of == service && account == state.account()?.id => {
            resource.strip_prefix(kind)
        }
        _ => None,
    }
}
