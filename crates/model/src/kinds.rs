/// Declares the kinds of record that share a table, in which each kind's ids begin alike.
macro_rules! kinds {
    ($($kind:ident: $prefix:literal, $noun:literal, $missing:expr;)+) => {
        pub trait Kind: Clone + Into<Body> + 'static {
            const PREFIX: &str;
            const NOUN: &str;
            /// AWS's error code for an id that does not exist.
            const MISSING: &str;

            fn of(body: &Body) -> Option<&Self>;
        }

        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Body {
            $($kind($kind),)+
        }

        $(impl Kind for $kind {
            const PREFIX: &str = $prefix;
            const NOUN: &str = $noun;
            const MISSING: &str = $missing;

            fn of(body: &Body) -> Option<&Self> {
                if let Body::$kind(own) = body { Some(own) } else { None }
            }
        }

        impl From<$kind> for Body {
            fn from(own: $kind) -> Self {
                Self::$kind(own)
            }
        })+
    };
}
pub(crate) use kinds;
