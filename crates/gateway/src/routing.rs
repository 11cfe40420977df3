//! Which load balancer a request is for, and which of its rules.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::HeaderValue;
use http::request::Parts;
use model::Name;
use model::iam::Pattern;
use model::network::balancing::{Action, Condition};
use model::network::vpc::IpNet;

use crate::streams::Activity;
use crate::table::{Balancer, Group, Route, Table};

/// One connection's two ends.
pub struct Caller {
    vpc: Option<u32>,
    pub from: SocketAddr,
    pub to: SocketAddr,
    /// The client's security groups, if it is in the VPC.
    groups: Vec<Name>,
    pub address_text: HeaderValue,
    pub port_text: HeaderValue,
    pub activity: Activity,
}

/// A condition. All but a path and a method are compared in lower case.
pub enum Test {
    Host(Vec<Pattern>),
    Path(Vec<Pattern>),
    Header(String, Vec<Pattern>),
    Method(Vec<String>),
    Query(Vec<(Option<Pattern>, Pattern)>),
    Source(Vec<IpNet>),
}

impl Caller {
    pub fn new(
        table: &Table,
        vpc: Option<u32>,
        from: SocketAddr,
        to: SocketAddr,
        activity: Activity,
    ) -> Self {
        let [from, to] = [from, to].map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
        let groups = match (vpc, from.ip()) {
            (Some(vpc), IpAddr::V4(address)) => {
                table.members.get(&(vpc, address)).cloned().unwrap_or_default()
            }
            _ => Vec::new(),
        };
        let address_text =
            from.ip().to_string().try_into().unwrap_or(HeaderValue::from_static("unknown"));
        Self { vpc, from, to, groups, address_text, port_text: to.port().into(), activity }
    }

    /// The listeners at the address that was called. One that has been assigned it has it alone.
    pub fn candidates<'t>(
        &self,
        table: &'t Table,
    ) -> impl Iterator<Item = (&'t Balancer, &'t Route)> + Clone {
        let (address, port) = (self.to.ip(), self.to.port());
        let on_port = table.balancers.iter().filter_map(move |it| {
            Some((it, it.routes.iter().find(|it| it.listener.port == port)?))
        });
        let assigned =
            on_port.clone().any(|(it, _)| it.plan.address == Some(address)).then_some(address);
        on_port.filter(move |(Balancer { plan, .. }, _)| match self.vpc {
            Some(vpc) => plan.inside.is_some_and(|(number, own)| number == vpc && own == address),
            None => !plan.is_internal && plan.address == assigned,
        })
    }

    pub fn is_admitted_by(&self, balancer: &Balancer) -> bool {
        balancer.admits(self.to.port(), self.from.ip(), &self.groups)
    }

    /// The only one answers any name. Of several, it is the one that has the name, or a rule for it.
    pub fn choose<'t>(&self, table: &'t Table, host: &str) -> Option<(&'t Balancer, &'t Route)> {
        let all = self.candidates(table);
        if all.clone().nth(1).is_none() {
            return { all }.next();
        }
        let host = host.to_lowercase();
        let is_parent =
            |name: &String| name.strip_prefix('*').is_some_and(|end| host.ends_with(end));
        let is_for_host = |test: &Test| matches!(test, Test::Host(names) if any(names, &host));
        (all.clone().find(|(it, _)| it.plan.hosts.contains(&host)))
            .or_else(|| all.clone().find(|(it, _)| it.plan.hosts.iter().any(is_parent)))
            .or_else(|| {
                all.clone()
                    .find(|(_, it)| it.rules.iter().flat_map(|rule| &rule.0).any(is_for_host))
            })
    }
}

pub fn certificate(
    table: &Table,
    caller: &Caller,
    name: Option<&str>,
) -> Option<Arc<rustls::ServerConfig>> {
    let name = name.unwrap_or_default().to_lowercase();
    let routes = caller.choose(table, &name).into_iter().chain(caller.candidates(table));
    let all = routes
        .flat_map(|(_, it)| &it.listener.certificates)
        .filter_map(|id| table.certificates.get(id));
    let all: Vec<_> = all.collect();
    Some(all.iter().find(|it| it.is_for(&name)).or(all.first())?.config.clone())
}

impl Route {
    /// Some targets climb out of a folder at `..`, and some do not, so no rule could guard both.
    pub fn is_unsure_of(&self, path: &str) -> bool {
        self.rules.iter().flat_map(|rule| &rule.0).any(|test| matches!(test, Test::Path(_)))
            && decoded(path).split('/').any(|segment| segment == "..")
    }

    pub fn action(&self, caller: &Caller, host: &str, request: &Parts) -> &Action {
        let mut rules = self.rules.iter();
        let found =
            rules.find(|(tests, _)| tests.iter().all(|test| test.passes(caller, host, request)));
        found.map_or(&self.listener.action, |(_, action)| action)
    }
}

/// One of a forward action's groups, by weight.
pub fn group<'t>(table: &'t Table, action: &Action) -> Option<&'t Group> {
    let Action::Forward(all) = action else { return None };
    table.groups.get(match &all[..] {
        [(only, 1..)] => only,
        _ => table.shares.get(all)?.next()?,
    })
}

impl Test {
    pub fn new(condition: &Condition) -> Self {
        let lower = |text: &String| Pattern::plain(&text.to_lowercase());
        match condition {
            Condition::Host(all) => Self::Host(all.iter().map(lower).collect()),
            Condition::Path(all) => Self::Path(all.iter().map(|it| Pattern::plain(it)).collect()),
            Condition::Header(name, all) => {
                Self::Header(name.to_lowercase(), all.iter().map(lower).collect())
            }
            Condition::Method(all) => Self::Method(all.clone()),
            Condition::Query(all) => Self::Query(
                all.iter().map(|(key, value)| (key.as_ref().map(lower), lower(value))).collect(),
            ),
            Condition::Source(all) => Self::Source(all.clone()),
        }
    }

    fn passes(&self, caller: &Caller, host: &str, request: &Parts) -> bool {
        match self {
            Self::Host(all) => any(all, &host.to_lowercase()),
            Self::Path(all) => any(all, &normalized(request.uri.path())),
            Self::Header(name, all) => request
                .headers
                .get_all(name)
                .iter()
                .any(|it| any(all, &String::from_utf8_lossy(it.as_bytes()).to_lowercase())),
            Self::Method(all) => all.iter().any(|it| it == request.method.as_str()),
            Self::Query(all) => form_urlencoded::parse(
                request.uri.query().unwrap_or_default().as_bytes(),
            )
            .any(|(key, value)| {
                let (key, value) = (key.to_lowercase(), value.to_lowercase());
                all.iter().any(|(of, it)| {
                    of.as_ref().is_none_or(|of| of.matches(&key)) && it.matches(&value)
                })
            }),
            Self::Source(all) => all.iter().any(|range| range.contains(&caller.from.ip())),
        }
    }
}

fn any(patterns: &[Pattern], text: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(text))
}

fn decoded(path: &str) -> Cow<'_, str> {
    if !path.contains('%') {
        return path.into();
    }
    let mut pieces = path.split('%');
    let decoded = pieces.next().into_iter().map(str::to_owned).chain(pieces.map(|piece| {
        let byte = piece
            .get(..2)
            .filter(|hex| !hex.starts_with('+'))
            .and_then(|hex| u8::from_str_radix(hex, 16).ok());
        match byte.filter(|byte| byte.is_ascii_alphanumeric() || b"-._~/".contains(byte)) {
            Some(byte) => format!("{}{}", char::from(byte), &piece[2..]),
            None => format!("%{piece}"),
        }
    }));
    decoded.collect::<String>().into()
}

/// As a target will read it, so that no spelling gets past a rule that guards a path.
fn normalized(path: &str) -> Cow<'_, str> {
    let decoded = decoded(path);
    if !["/.", "//"].iter().any(|odd| decoded.contains(odd)) {
        return decoded;
    }
    let mut kept: Vec<_> = decoded.split('/').filter(|it| !matches!(*it, "" | ".")).collect();
    kept.extend(matches!(decoded.rsplit('/').next(), Some("" | ".")).then_some(""));
    format!("/{}", kept.join("/")).into()
}

#[test]
fn every_spelling_of_a_path_is_one_path() {
    for path in ["/admin/", "//admin//", "/./admin/.", "/%61dmin%2f", "/%2E/admin/"] {
        assert_eq!(normalized(path), "/admin/", "{path}");
    }
    assert_eq!(normalized("/a%20b/%/%é/.x"), "/a%20b/%/%é/.x");
}
