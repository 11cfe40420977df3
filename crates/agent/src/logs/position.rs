//! How far a container's output has been shipped. The server keeps it for us, as text.

/// A record of one pipe: its time, and which of those with that time it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(pub i64, pub u32);

/// The last record of standard output, and of standard error, that has been shipped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position(pub [Mark; 2]);

impl Position {
    pub fn parse(text: &str) -> Self {
        let mark = |text: &str| {
            let (at, nth) = text.split_once('.')?;
            Some(Mark(at.parse().ok()?, nth.parse().ok()?))
        };
        Self(
            <[_; 2]>::from(text.split_once(' ').unwrap_or_default())
                .map(|text| mark(text).unwrap_or_default()),
        )
    }

    pub fn latest(self) -> Mark {
        self.0[0].max(self.0[1])
    }
}

impl std::fmt::Display for Position {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [out, err] = self.0;
        write!(f, "{}.{} {}.{}", out.0, out.1, err.0, err.1)
    }
}
