//! The web console. It knows only what the API tells whoever has signed in.

mod actions;
mod chart;
mod layout;
mod pages;
mod sessions;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use aws::client::{CallError, Transport};
use aws::cluster::Cluster;
use http::request::Parts;
use http::{HeaderName, Method, Response, StatusCode, header};
use maud::{Markup, html};
use subtle::ConstantTimeEq;

use crate::sessions::Grants;

pub const PATH: &str = "/console";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css", include_str!("../assets/console.css")),
    ("console.js", "text/javascript", include_str!("../assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

type Result<T> = std::result::Result<T, CallError>;

/// `P` is whatever the server knows a user by.
pub struct Console<P> {
    links: Mutex<Grants<P>>,
    sessions: Mutex<Grants<P>>,
}

/// A query or a form.
struct Fields(BTreeMap<String, String>);

impl Fields {
    fn parse(text: &[u8]) -> Self {
        Self(form_urlencoded::parse(text).into_owned().collect())
    }

    fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |text| text.trim())
    }

    fn given(&self, name: &str) -> Option<String> {
        Some(self.text(name).to_owned()).filter(|text| !text.is_empty())
    }
}

/// A request of someone who has signed in.
struct Visit<'a> {
    /// Its name is empty outside any cluster.
    cluster: Cluster<'a>,
    query: Fields,
    form_token: String,
}

impl<P: Clone> Default for Console<P> {
    fn default() -> Self {
        let [links, sessions] = [Duration::from_mins(5), Duration::from_hours(12)]
            .map(|life| Mutex::new(Grants::new(life)));
        Self { links, sessions }
    }
}

impl<P: Clone> Console<P> {
    /// The path of a link that signs one browser in, and how long it is good for.
    pub fn invite(&self, user: P) -> std::result::Result<(String, Duration), aws::Error> {
        let mut links = lock(&self.links);
        Ok((format!("{PATH}/sign-in?token={}", links.grant(user, Instant::now())?), links.life))
    }

    /// `api_for` gives `None` for a user whose key is no longer good.
    pub async fn answer<A: Transport>(
        &self,
        request: &Parts,
        body: &[u8],
        is_https: bool,
        api_for: impl FnOnce(P) -> Option<A>,
    ) -> Response<String> {
        let path = request.uri.path().strip_prefix(PATH).unwrap_or_default();
        let path: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        let query = Fields::parse(request.uri.query().unwrap_or_default().as_bytes());
        if let Some((_, kind, text)) = ASSETS.iter().find(|(name, ..)| path == [*name]) {
            return reply(StatusCode::OK, kind, (*text).to_owned());
        }
        if path == ["sign-in"] && request.method == Method::GET {
            return self.sign_in(request, query.text("token"), is_https);
        }
        let session = session(request).unwrap_or_default();
        let user = lock(&self.sessions).holder(session, Instant::now());
        let Some(api) = user.and_then(api_for) else {
            return signed_out("You are not signed in.");
        };
        let form_token = sessions::form_token(session);
        let (name, path) = match &path[..] {
            ["clusters", name, rest @ ..] => (*name, rest),
            other => ("", other),
        };
        let visit = Visit { cluster: Cluster { api: &api, name }, query, form_token };
        let form = Fields::parse(body);
        let outcome = match request.method {
            Method::GET | Method::HEAD => pages::show(&visit, path).await,
            Method::POST if is_our_form(request, &form, &visit.form_token) => {
                if path == ["sign-out"] {
                    lock(&self.sessions).revoke(session, Instant::now());
                    return redirect(PATH);
                }
                actions::perform(&visit, path, &form).await.map(|next| redirect(&next))
            }
            _ => return page(
                StatusCode::FORBIDDEN,
                visit.problem(
                    "This request did not come from a console page. Go back, reload and try again.",
                ),
            ),
        };
        outcome.unwrap_or_else(|error| match error {
            CallError::Refused(error) if error.code.contains("NotFound") => {
                page(StatusCode::NOT_FOUND, visit.problem(&error.message))
            }
            CallError::Refused(error) if error.code.contains("AccessDenied") => {
                page(StatusCode::FORBIDDEN, visit.problem(&error.message))
            }
            CallError::Refused(error) => page(error.status, visit.problem(&error.message)),
            CallError::Unreachable(cause) => page(StatusCode::BAD_GATEWAY, visit.problem(&cause)),
        })
    }

    fn sign_in(&self, request: &Parts, token: &str, is_https: bool) -> Response<String> {
        let (now, mut sessions) = (Instant::now(), lock(&self.sessions));
        let user = lock(&self.links).revoke(token, now);
        let Some(Ok(session)) = user.map(|user| sessions.grant(user, now)) else {
            return signed_out("This link has been used, or has expired.");
        };
        let (name, seconds) = (cookie_name(request), sessions.life.as_secs());
        let secure = if is_https { "; Secure" } else { "" };
        let cookie = format!(
            "{name}={session}; Path={PATH}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"
        );
        with(redirect(PATH), header::SET_COOKIE, &cookie)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn text_of(request: &Parts, name: HeaderName) -> Option<&str> {
    request.headers.get(name)?.to_str().ok()
}

/// Browsers share cookies between ports, where there may be several installations.
fn cookie_name(request: &Parts) -> String {
    let port = text_of(request, header::HOST)
        .and_then(|host| host.rsplit(':').next()?.parse::<u16>().ok());
    format!("homeport-{}", port.unwrap_or(0))
}

fn session(request: &Parts) -> Option<&str> {
    let name = cookie_name(request) + "=";
    text_of(request, header::COOKIE)?
        .split(';')
        .find_map(|cookie| cookie.trim().strip_prefix(&name))
}

fn is_our_form(request: &Parts, form: &Fields, token: &str) -> bool {
    let is_ours = |origin: &str| {
        origin.split_once("://").map(|(_, host)| host) == text_of(request, header::HOST)
    };
    text_of(request, header::ORIGIN).is_none_or(is_ours)
        && form.text("token").as_bytes().ct_eq(token.as_bytes()).into()
}

fn signed_out(why: &str) -> Response<String> {
    let advice = html! {
        h1 { "Sign in" }
        section { p { (why) } p { "Run " code { "homeport console" } " and open the link that it prints." } }
    };
    page(StatusCode::UNAUTHORIZED, layout::document("Sign in", html! {}, advice))
}

fn page(status: StatusCode, document: Markup) -> Response<String> {
    reply(status, "text/html", document.into_string())
}

fn redirect(path: &str) -> Response<String> {
    with(reply(StatusCode::SEE_OTHER, "text/plain", String::new()), header::LOCATION, path)
}

fn reply(status: StatusCode, kind: &str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, &*format!("{kind}; charset=utf-8")),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    headers.into_iter().fold(response, |response, (name, value)| with(response, name, value))
}

fn with(mut response: Response<String>, name: HeaderName, value: &str) -> Response<String> {
    response.headers_mut().extend(value.parse().ok().map(|value| (name, value)));
    response
}
