//! A local instance's metadata service, in both of EC2's versions. It has no credentials to give.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::{fs, io};

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use http::request::Parts;
use http::{Method, StatusCode};
use model::Timestamp;
use ring::hmac;
use serde_json::json;
use tokio::net::TcpListener;

use super::{INTERRUPTION, Order, network};

pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);
/// Port 80 is redirected here, so that a task can still publish that.
const PORT: u16 = 51677;
const TOKEN: &str = "x-aws-ec2-metadata-token";
const LIFETIME: &str = "x-aws-ec2-metadata-token-ttl-seconds";
const LONGEST_LIFETIME_SECONDS: i64 = 21_600;

struct Service {
    order: Order,
    address: String,
    key: hmac::Key,
}

/// Call it only inside the instance's network namespace.
pub async fn start(order: &Order, address: String) -> io::Result<()> {
    network::run(&format!("ip address add {ADDRESS}/32 dev lo")).await?;
    if order.metadata.is_disabled {
        return Ok(());
    }
    // Ahead of Docker's rules for published ports.
    let redirect =
        format!("priority -110; ip daddr {ADDRESS} tcp dport 80 dnat to {ADDRESS}:{PORT};");
    let chains = ["output", "prerouting"]
        .map(|hook| format!("chain {hook} {{ type nat hook {hook} {redirect} }};"));
    let shield = format!(
        "chain input {{ type filter hook input priority 0; iifname eth0 ip daddr {ADDRESS} drop; }};"
    );
    fs::write("metadata.nft", format!("table ip metadata {{ {} {shield} }}\n", chains.join(" ")))?;
    network::run("nft --file metadata.nft").await?;

    let key = hmac::Key::generate(hmac::HMAC_SHA256, &ring::rand::SystemRandom::new());
    let key = key.map_err(|_| io::Error::other("no random numbers"))?;
    let service = Arc::new(Service { order: order.clone(), address, key });
    let router = Router::new().fallback(answer).with_state(service);
    let listener = TcpListener::bind((ADDRESS, PORT)).await?;
    tokio::spawn(
        axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>())
            .into_future(),
    );
    Ok(())
}

async fn answer(
    State(service): State<Arc<Service>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    let request = request.into_parts().0;
    let lifetime = request.headers.get(LIFETIME).map(|seconds| [(LIFETIME, seconds.clone())]);
    match service.answer(&request, peer.ip(), Timestamp::now()) {
        Ok(body) => (lifetime, [(http::header::CONTENT_TYPE, "text/plain")], body).into_response(),
        Err(status) => status.into_response(),
    }
}

impl Service {
    fn answer(&self, request: &Parts, peer: IpAddr, now: Timestamp) -> Result<Vec<u8>, StatusCode> {
        let header =
            |name| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
        // The first part is a version: `latest`, or a date.
        let path =
            request.uri.path().trim_matches('/').split_once('/').map_or("", |(_, rest)| rest);
        match (&request.method, path, header(TOKEN)) {
            (&Method::PUT, "api/token", _) => {
                let is_own = peer == ADDRESS || peer.to_string() == self.address;
                if header("x-forwarded-for").is_some()
                    || (self.order.metadata.is_one_hop && !is_own)
                {
                    return Err(StatusCode::FORBIDDEN);
                }
                let seconds = header(LIFETIME).and_then(|text| text.parse().ok());
                let seconds =
                    seconds.filter(|seconds| (1..=LONGEST_LIFETIME_SECONDS).contains(seconds));
                let end = (now.0 + seconds.ok_or(StatusCode::BAD_REQUEST)? * 1000).to_string();
                let seal = URL_SAFE_NO_PAD.encode(hmac::sign(&self.key, end.as_bytes()));
                Ok(format!("{end}.{seal}").into())
            }
            (&Method::GET, _, Some(token)) if self.is_valid(token, now) => self.read(path),
            (&Method::GET, _, None) if !self.order.metadata.requires_token => self.read(path),
            (&Method::GET, ..) => Err(StatusCode::UNAUTHORIZED),
            _ => Err(StatusCode::METHOD_NOT_ALLOWED),
        }
    }

    fn is_valid(&self, token: &str, now: Timestamp) -> bool {
        let (end, seal) = token.split_once('.').unwrap_or_default();
        let seal = URL_SAFE_NO_PAD.decode(seal).unwrap_or_default();
        hmac::verify(&self.key, end.as_bytes(), &seal).is_ok()
            && end.parse().is_ok_and(|end: i64| end > now.0)
    }

    /// An item, or the names in a folder.
    fn read(&self, path: &str) -> Result<Vec<u8>, StatusCode> {
        let mut items = self.items();
        if let Some(item) = items.remove(path) {
            return Ok(item);
        }
        let folder = if path.is_empty() { String::new() } else { format!("{path}/") };
        let inside =
            items.keys().filter_map(|name| name.strip_prefix(&folder)?.split_inclusive('/').next());
        let names = Vec::from_iter(inside.collect::<BTreeSet<_>>());
        if names.is_empty() { Err(StatusCode::NOT_FOUND) } else { Ok(names.join("\n").into()) }
    }

    fn items(&self) -> BTreeMap<String, Vec<u8>> {
        let (order, id) = (&self.order, self.order.instance_id.to_string());
        let notice =
            fs::read_to_string(INTERRUPTION).ok().and_then(|text| text.parse::<i64>().ok());
        let notice = notice.and_then(|millis| jiff::Timestamp::from_second(millis / 1000).ok());
        let action =
            notice.map(|time| json!({"action": "terminate", "time": time.to_string()}).to_string());
        let identity = json!({
            "accountId": order.account_id,
            "availabilityZone": order.availability_zone,
            "imageId": order.image_id,
            "instanceId": id,
            "instanceType": order.instance_type,
            "privateIp": self.address,
            "region": order.region,
        });
        let identity = format!("{identity:#}");
        let texts = [
            ("dynamic/instance-identity/document", Some(&identity)),
            ("meta-data/ami-id", order.image_id.as_ref()),
            ("meta-data/hostname", Some(&id)),
            ("meta-data/instance-id", Some(&id)),
            ("meta-data/instance-life-cycle", Some(&order.lifecycle)),
            ("meta-data/instance-type", Some(&order.instance_type)),
            ("meta-data/local-hostname", Some(&id)),
            ("meta-data/local-ipv4", Some(&self.address)),
            ("meta-data/placement/availability-zone", Some(&order.availability_zone)),
            ("meta-data/placement/region", Some(&order.region)),
            ("meta-data/spot/instance-action", action.as_ref()),
        ];
        let texts = texts.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text?)));
        let tags = order.tags.iter().filter(|_| order.metadata.shows_tags);
        let tags = tags.map(|(key, value)| (format!("meta-data/tags/instance/{key}"), value));
        let user_data = order.user_data.as_ref().and_then(|text| STANDARD.decode(text).ok());
        (texts.chain(tags).map(|(name, text)| (name, text.clone().into_bytes())))
            .chain(user_data.map(|script| ("user-data".to_owned(), script)))
            .collect()
    }
}

#[test]
fn a_token_is_needed_where_it_is_required_and_lasts_as_long_as_was_asked() {
    let mut order = Order { lifecycle: "spot".into(), ..Order::default() };
    (order.metadata.requires_token, order.metadata.is_one_hop) = (true, true);
    let service =
        Service { order, address: "10.0.0.2".into(), key: hmac::Key::new(hmac::HMAC_SHA256, b"") };
    let ask = |method, path: &str, (name, value): (&str, &str), peer: &str, now| {
        let request =
            http::Request::builder().method(method).uri(path).header(name, value).body(());
        let answer =
            service.answer(&request.unwrap().into_parts().0, peer.parse().unwrap(), Timestamp(now));
        answer.map(|body| String::from_utf8(body).unwrap()).map_err(|status| status.as_u16())
    };
    let put = |seconds, peer| ask("PUT", "/latest/api/token", (LIFETIME, seconds), peer, 0);
    assert_eq!([put("0", "10.0.0.2"), put("60", "172.17.0.2")], [Err(400), Err(403)]);

    let token = put("60", "10.0.0.2").unwrap();
    let get = |path, header, now| {
        ask("GET", &format!("/latest/meta-data/{path}"), header, "10.0.0.2", now)
    };
    assert_eq!(get("instance-life-cycle", (TOKEN, &token), 59_999), Ok("spot".into()));
    assert_eq!(get("placement/", (TOKEN, &token), 0), Ok("availability-zone\nregion".into()));
    assert_eq!(get("spot/instance-action", (TOKEN, &token), 0), Err(404));
    let forged = format!("9{token}");
    for (header, now) in [((TOKEN, &*token), 60_000), ((TOKEN, &forged), 0), (("accept", "*"), 0)] {
        assert_eq!(get("instance-id", header, now), Err(401));
    }
}
