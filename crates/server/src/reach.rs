//! How others find the server, and how each request came.

use std::net::{IpAddr, SocketAddr};

use aws::client::Endpoint;
use aws::tls::Pin;
use http::request::Parts;
use serde::{Deserialize, Serialize};

pub struct Reach {
    /// As it is bound.
    pub address: SocketAddr,
    pub advertised: Option<Endpoint>,
    /// There is one if we serve TLS.
    pub pin: Option<Pin>,
}

/// The other end of a connection. The listener puts it in each request.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

/// The listener puts it in a request that a standby has forwarded.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Origin {
    pub address: Option<IpAddr>,
    pub is_tls: bool,
    /// The address by which the caller knows us, with its scheme.
    pub url: String,
}

impl Reach {
    pub fn origin(&self, request: &Parts) -> Origin {
        if let Some(forwarded) = request.extensions.get::<Origin>() {
            return forwarded.clone();
        }
        let host =
            request.headers.get("host").and_then(|host| host.to_str().ok()).unwrap_or_default();
        // A proxy in front may be what speaks TLS.
        let proxied =
            self.advertised.as_ref().filter(|url| url.is_tls() && url.authority() == host);
        let url = match self.pin.is_some() || proxied.is_some() {
            // Amazon's agent would look for the port in the certificate's names.
            true => format!("https://{}", host.strip_suffix(":443").unwrap_or(host)),
            false => format!("http://{host}"),
        };
        let address = request.extensions.get().map(|Peer(address)| *address);
        Origin { address, is_tls: self.pin.is_some(), url }
    }

    pub fn url_at(&self, address: impl std::fmt::Display) -> String {
        format!("{}://{address}", if self.pin.is_some() { "https" } else { "http" })
    }

    /// For a caller to pass on to another machine.
    pub fn url_for_others(&self, caller: &Origin) -> String {
        let is_outward = caller.url.parse().is_ok_and(|url: Endpoint| !url.is_loopback());
        match &self.advertised {
            Some(url) => url.to_string(),
            None if is_outward || !self.address.ip().is_unspecified() => caller.url.clone(),
            None => self.outward_url().unwrap_or_else(|| caller.url.clone()),
        }
    }

    /// Where other servers find this one.
    pub fn own_url(&self) -> String {
        match &self.advertised {
            Some(url) => url.to_string(),
            None if !self.address.ip().is_unspecified() => self.url_at(self.address),
            None => self
                .outward_url()
                .unwrap_or_else(|| self.url_at(format!("localhost:{}", self.address.port()))),
        }
    }

    fn outward_url(&self) -> Option<String> {
        let is_for_containers = |name: &str| {
            ["br-", "docker", "homeport", "virbr"].iter().any(|it| name.starts_with(it))
        };
        let usable =
            interfaces().into_iter().filter(|it| it.ip().is_ipv4() || self.address.is_ipv6());
        let best = usable.min_by_key(|it| (is_for_containers(&it.name), it.ip().is_ipv6()))?;
        Some(self.url_at(SocketAddr::new(best.ip(), self.address.port())))
    }
}

impl Origin {
    pub fn socket_url(&self, path: &str) -> String {
        self.url.replacen("http", "ws", 1) + path
    }
}

/// Those of this machine's addresses that another could call.
pub fn interfaces() -> Vec<if_addrs::Interface> {
    let mut all = if_addrs::get_if_addrs().unwrap_or_default();
    all.retain(|each| !each.is_loopback() && !each.is_link_local());
    all
}
