//! Servers' addresses.

use std::net::IpAddr;
use std::str::FromStr;

use http::Uri;
use http::uri::Authority;

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    authority: Authority,
    is_tls: bool,
}

impl Endpoint {
    pub fn authority(&self) -> &str {
        self.authority.as_str()
    }

    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn has_port(&self) -> bool {
        self.authority.port().is_some()
    }

    pub fn is_tls(&self) -> bool {
        self.is_tls
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.host();
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |uri: Uri| {
            let is_tls = uri.scheme_str()? == "https";
            let authority = uri.authority().filter(|it| !it.as_str().contains('@'))?.clone();
            let is_plain = (is_tls || uri.scheme_str()? == "http") && uri.path() == "/";
            is_plain.then_some(Self { authority, is_tls })
        };
        let wrong = "a server's address looks like https://HOST:7327 or http://127.0.0.1:7327";
        text.parse().ok().and_then(read).ok_or_else(|| wrong.to_owned())
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}", if self.is_tls { "https" } else { "http" }, self.authority)
    }
}

/// The servers of one installation, between commas. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoints(Vec<Endpoint>);

impl Endpoints {
    pub fn all(&self) -> &[Endpoint] {
        &self.0
    }

    pub fn first(&self) -> &Endpoint {
        &self.0[0]
    }

    pub fn are_several(&self) -> bool {
        self.0.len() > 1
    }

    /// One whose traffic others could read.
    pub fn exposed(&self) -> Option<&Endpoint> {
        self.0.iter().find(|it| !it.is_tls() && !it.is_loopback())
    }
}

impl From<Endpoint> for Endpoints {
    fn from(only: Endpoint) -> Self {
        Self(vec![only])
    }
}

impl FromStr for Endpoints {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(',').map(|each| each.trim().parse()).collect::<Result<_, _>>().map(Self)
    }
}

impl std::fmt::Display for Endpoints {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(Endpoint::to_string)).join(","))
    }
}

#[test]
fn a_list_has_no_gaps() {
    let read = |text: &str| text.parse().map(|all: Endpoints| all.to_string()).ok();
    assert_eq!(read("http://a:1/, https://[::1]").unwrap(), "http://a:1,https://[::1]");
    assert_eq!(["", ",", "http://a,", "http://a,b"].map(read), [const { None }; 4]);
}
