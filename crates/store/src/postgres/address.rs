//! A `postgres://` URL, as libpq reads it. No message repeats a part that might be the password.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use rustls::ClientConfig;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::Error;

const LOOKS: &str = "--store looks like postgres://USER:PASSWORD@HOST:5432/DATABASE";

pub struct Address {
    pub(super) hosts: Vec<Config>,
    /// The one that last answered, which is tried first.
    pub(super) latest: AtomicUsize,
    /// `None` if TLS is turned off.
    pub(super) tls: Option<MakeRustlsConnect>,
    pub(super) shown: String,
}

/// How much of the database's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verify {
    Nothing,
    Authority,
    Name,
}

impl Address {
    /// `password` is for a URL that has none. `trust` is given the file of authorities, if one is named.
    pub fn parse(
        url: &str,
        password: Option<String>,
        trust: impl FnOnce(Verify, Option<&Path>) -> Result<ClientConfig, String>,
    ) -> Result<Self, Error> {
        let wrong = |why: &str| Error::Refused(format!("{LOOKS}: {why}"));
        let rest = ["postgres://", "postgresql://"].iter().find_map(|it| url.strip_prefix(it));
        let rest = rest.ok_or_else(|| wrong("it does not begin so"))?;
        let (login, place) = rest.split_once('@').unwrap_or(("", rest));
        if place.contains('@') || login.contains("password=") {
            return Err(wrong("write an @ in a name or a password as %40"));
        }
        let (place, query) = place.split_once('?').unwrap_or((place, ""));
        if place.contains(['=', '&']) {
            return Err(wrong("its options begin with ?"));
        }
        let (mut mode, mut roots, mut others) = (None, None, Vec::new());
        for pair in query.split('&') {
            // As for libpq, a plus is no space.
            match form_urlencoded::parse(pair.replace('+', "%2B").as_bytes()).next() {
                Some((key, value)) if key == "sslmode" => mode = Some(value.into_owned()),
                Some((key, value)) if key == "sslrootcert" => roots = Some(PathBuf::from(&*value)),
                Some(_) => others.push(pair),
                None => {}
            }
        }
        let at = if login.is_empty() { "" } else { "@" };
        let (names, path) = place.split_at(place.find('/').unwrap_or(place.len()));
        let read = |host: &str| {
            let url = format!("postgres://{login}{at}{host}{path}?{}", others.join("&"));
            url.parse::<Config>().map_err(|error| match query.contains("password=") {
                true => wrong("an option is wrong. Write an & in a password as %26"),
                false => wrong(&super::session::cause(&error)),
            })
        };
        let (config, mut hosts) =
            (read(names)?, names.split(',').map(read).collect::<Result<Vec<_>, _>>()?);
        let user = config.get_user().ok_or_else(|| wrong("it names no user"))?;
        if config.get_hosts().is_empty() {
            return Err(wrong("it names no host"));
        }
        let shown = format!("postgres://{user}@{place}");

        let (mode, verify) = match mode.as_deref() {
            Some("disable") => (SslMode::Disable, Verify::Nothing),
            None | Some("prefer") if roots.is_none() => (SslMode::Prefer, Verify::Nothing),
            Some("require") if roots.is_none() => (SslMode::Require, Verify::Nothing),
            None | Some("prefer" | "require" | "verify-ca")
                if roots.as_ref().is_some_and(|it| it != "system") =>
            {
                (SslMode::Require, Verify::Authority)
            }
            // Anybody can get a certificate from one of the system's authorities.
            None | Some("prefer" | "require" | "verify-ca" | "verify-full") => {
                (SslMode::Require, Verify::Name)
            }
            _ => {
                return Err(wrong("sslmode is disable, prefer, require, verify-ca or verify-full"));
            }
        };
        let tls = (mode != SslMode::Disable)
            .then(|| trust(verify, roots.as_deref().filter(|it| *it != "system")));
        let tls = tls.transpose().map_err(|why| Error::Refused(format!("sslrootcert: {why}")))?;
        for config in &mut hosts {
            if let Some(password) = password.as_ref().filter(|_| config.get_password().is_none()) {
                config.password(password);
            }
            if config.get_connect_timeout().is_none() {
                config.connect_timeout(Duration::from_secs(2));
            }
            if config.get_application_name().is_none() {
                config.application_name("homeport");
            }
            // Of several hosts, it finds the primary.
            config.ssl_mode(mode).target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        Ok(Self { hosts, latest: AtomicUsize::new(0), tls: tls.map(MakeRustlsConnect::new), shown })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn said(url: &str) -> String {
        let parsed =
            Address::parse(url, None, |verify, roots| Err(format!("{verify:?} {roots:?}")));
        parsed.map_or_else(|error| error.to_string(), |address| address.shown)
    }

    #[test]
    fn each_mode_checks_at_least_what_libpq_would() {
        for (query, ending) in [
            ("sslmode=disable", "postgres://u@a,b:1/d"),
            ("", "Nothing None"),
            ("sslmode=require", "Nothing None"),
            ("sslmode=require&sslrootcert=/a%20b+", "Authority Some(\"/a b+\")"),
            ("sslmode=verify-ca", "Name None"),
            ("sslrootcert=system", "Name None"),
            ("sslmode=verify-full&sslrootcert=/a", "Name Some(\"/a\")"),
            ("sslmode=allow", "verify-full"),
            ("sslcert=/a", "`sslcert`"),
        ] {
            let said = said(&format!("postgres://u:p@a,b:1/d?{query}"));
            assert!(said.ends_with(ending), "{query}: {said}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn no_password_is_shown(password in "(hush[@:/?#%=&,é ]?){1,4}") {
            for url in ["postgres://u:{}@h/d?sslmode=disable", "postgres://u@h/d?sslmode=disable&password={}",
                "postgres://h/d?sslmode=disable&user=u&password={}", "postgres://u@h/d&password={}", "mysql://u:{}@h/d"] {
                prop_assert!(!said(&url.replace("{}", &password)).contains("hush"), "{url}");
            }
        }
    }
}
