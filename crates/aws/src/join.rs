//! A join token, as an operator carries it to a host: `ID.SECRET.PIN.CLUSTER.1`. The last part is its
//! format, and shows that it is whole.

use std::fmt;
use std::str::FromStr;

use crate::sigv4::AccessKey;
use crate::tls::Pin;

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    /// It signs the call that spends it, so the secret is never sent.
    pub key: AccessKey,
    /// A server that serves no TLS has none.
    pub pin: Option<Pin>,
    pub cluster: Option<String>,
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pin = self.pin.map(|pin| pin.to_string()).unwrap_or_default();
        let cluster = self.cluster.as_deref().unwrap_or_default();
        write!(f, "{}.{}.{pin}.{cluster}.1", self.key.id, self.key.secret)
    }
}

impl FromStr for Token {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const WRONG: &str =
            "the join token is incomplete: copy all that `homeport token create` printed";
        let [id, secret, pin, cluster, "1"] = text.trim().split('.').collect::<Vec<_>>()[..] else {
            return Err(WRONG);
        };
        let pin =
            Some(pin).filter(|pin| !pin.is_empty()).map(str::parse).transpose().or(Err(WRONG))?;
        let cluster = Some(cluster.to_owned()).filter(|name| !name.is_empty());
        Ok(Self { key: AccessKey::new(id, secret), pin, cluster })
    }
}

#[test]
fn a_token_that_was_cut_short_is_refused() {
    let token = Token { key: AccessKey::new("ID", "s"), pin: None, cluster: Some("prod1".into()) };
    let text = token.to_string();
    assert_eq!(text.parse(), Ok(token));
    assert!((0..text.len()).all(|end| text[..end].parse::<Token>().is_err()));
}
