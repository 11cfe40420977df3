/// What a service's event means to someone who waits for it. ECS's events are only text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    Steady,
    /// Tasks or deployments have begun or ended.
    Routine,
    /// All is up, and the circuit breaker still watches.
    OnProbation,
    /// A release has shifted traffic, or waits for its time or for a hook.
    Staged,
    Unplaced,
    /// Its bounds leave no room.
    Hemmed,
    Crashing,
    Other,
}

impl News {
    /// `message` is without the service's name.
    pub fn of(message: &str) -> Self {
        let phrases = [
            ("has reached a steady state", Self::Steady),
            ("is waiting until its tasks have run for", Self::OnProbation),
            ("was unable to place", Self::Unplaced),
            ("keeps its older tasks", Self::Unplaced),
            ("was unable to stop or start", Self::Hemmed),
            ("is unable to consistently start", Self::Crashing),
            (") now has ", Self::Staged),
            (") is baking with ", Self::Staged),
            (") is waiting at ", Self::Staged),
            ("was scaled", Self::Routine),
            ("has started", Self::Routine),
            ("has stopped", Self::Routine),
            (") deployment ", Self::Routine),
        ];
        phrases
            .iter()
            .find(|(phrase, _)| message.contains(phrase))
            .map_or(Self::Other, |(_, news)| *news)
    }

    /// Nothing will happen until something else changes.
    pub fn is_stuck(self) -> bool {
        matches!(self, Self::Unplaced | Self::Hemmed)
    }
}
