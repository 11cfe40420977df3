use std::time::Duration;

/// What the operator chooses for the whole installation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    /// How long an agent may be silent before its host is lost.
    pub lost_after: Duration,
    /// How long a task with no health check must run before it may stand in for another.
    pub settle: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self { lost_after: Duration::from_secs(60), settle: Duration::from_secs(2) }
    }
}
