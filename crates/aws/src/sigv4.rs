//! Signature Version 4. A request is verified by signing it again.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::time::{Duration, SystemTime};

use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningInstructions, SigningSettings,
};
use aws_sigv4::sign::v4::SigningParams;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderName, StatusCode};
use jiff::Timestamp;
use ring::{digest, hmac};
use subtle::ConstantTimeEq;

use crate::encoding::{TARGET, header_text};
use crate::{Error, Protocol, hex};

/// Begins the id of every temporary key.
pub const SESSION_PREFIX: &str = "HPTK";
/// Clients match this code of JSON's.
pub const UNKNOWN_KEY: &str = "UnrecognizedClientException";
pub const WRONG_SIGNATURE: &str = "InvalidSignatureException";
const DATE: HeaderName = HeaderName::from_static("x-amz-date");
const TOKEN: HeaderName = HeaderName::from_static("x-amz-security-token");
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const DATE_FORMAT: &str = "%Y%m%dT%H%M%SZ";
const MOST_SKEW: Duration = Duration::from_secs(15 * 60);
const LONGEST_PRESIGNING: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, PartialEq, Eq)]
pub struct AccessKey {
    pub id: String,
    pub secret: String,
    pub session_token: Option<String>,
}

impl AccessKey {
    pub fn new(id: impl Into<String>, secret: impl Into<String>) -> Self {
        Self { id: id.into(), secret: secret.into(), session_token: None }
    }

    /// A token goes only with a session's key. With any other it is left over from AWS.
    pub fn with_token(self, token: Option<String>) -> Self {
        Self { session_token: token.filter(|_| self.id.starts_with(SESSION_PREFIX)), ..self }
    }
}

impl fmt::Debug for AccessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccessKey").field("id", &self.id).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("Missing Authentication Token: the request is not signed.")]
    Unsigned,
    #[error("The signature is incomplete: {0}.")]
    Incomplete(String),
    #[error(
        "The security token included in the request is invalid: this server does not know the \
         access key or session token, or it is revoked or used up."
    )]
    UnknownKey,
    #[error("The security token included in the request is expired.")]
    Expired,
    #[error(
        "The request signature we calculated does not match the signature you provided. Check \
         your secret access key and signing method."
    )]
    Mismatch,
    #[error(
        "Signature {state}: it was made at {signed}, and the server's time is {now}. Check both \
         clocks: they may differ by 15 minutes."
    )]
    Clock { state: &'static str, signed: String, now: String },
}

impl Refusal {
    /// AWS's older protocols have other codes for the same faults.
    pub fn into_error(self, protocol: Protocol) -> Error {
        let (newer, older) = match self {
            Self::Unsigned => ("MissingAuthenticationTokenException", "MissingAuthenticationToken"),
            Self::Incomplete(_) => ("IncompleteSignatureException", "IncompleteSignature"),
            Self::UnknownKey => (UNKNOWN_KEY, "InvalidClientTokenId"),
            Self::Expired => ("ExpiredTokenException", "ExpiredToken"),
            Self::Mismatch | Self::Clock { .. } => (WRONG_SIGNATURE, "SignatureDoesNotMatch"),
        };
        match protocol {
            Protocol::Json | Protocol::Cbor | Protocol::Rest => Error::new(newer, self.to_string()),
            Protocol::Query | Protocol::Ec2 => {
                Error::new(older, self.to_string()).with_status(StatusCode::FORBIDDEN)
            }
        }
    }
}

/// What a request claims about its signature, in a header or in a presigned URL.
pub struct Claim {
    pub access_key_id: String,
    pub session_token: Option<String>,
    pub signing_name: String,
    region: String,
    signed_at: SystemTime,
    /// Only a presigned URL has one.
    lifetime: Option<Duration>,
    signed_headers: String,
    signature: String,
}

impl Claim {
    pub fn of(request: &Parts) -> Result<Self, Refusal> {
        let presigned = !request.headers.contains_key(AUTHORIZATION);
        let fields = if presigned { query_fields(request)? } else { header_fields(request) };
        let incomplete = |what: &str| Refusal::Incomplete(what.to_owned());
        let field = |name: &str| {
            let found = fields.iter().rfind(|(own, _)| own == name).map(|(_, value)| &**value);
            found.ok_or_else(|| Refusal::Incomplete(format!("it lacks {name}")))
        };
        if field("Algorithm")? != ALGORITHM {
            return Err(incomplete("the algorithm must be AWS4-HMAC-SHA256"));
        }
        let scope: Vec<_> = field("Credential")?.split('/').collect();
        let [key, day, region, signing_name, "aws4_request"] = scope[..] else {
            return Err(incomplete("Credential must be KEY/DATE/REGION/SERVICE/aws4_request"));
        };
        let date = field("Date").map_err(|_| incomplete("it lacks X-Amz-Date"))?;
        let signed_at = jiff::civil::DateTime::strptime(DATE_FORMAT, date)
            .and_then(|civil| jiff::tz::Offset::UTC.to_timestamp(civil))
            .and_then(SystemTime::try_from)
            .map_err(|_| incomplete("X-Amz-Date must look like 20260131T235959Z"))?;
        if date.get(..8) != Some(day) {
            return Err(incomplete("the date in Credential differs from X-Amz-Date"));
        }
        let lifetime = match presigned {
            false => None,
            true => match field("Expires")?.parse().map(Duration::from_secs) {
                Ok(lifetime) if lifetime <= LONGEST_PRESIGNING => Some(lifetime),
                _ => return Err(incomplete("X-Amz-Expires must be at most 604800 seconds")),
            },
        };

        let signed_headers = field("SignedHeaders")?.to_owned();
        // The target chooses the operation: unsigned, it could turn a Describe into a Delete.
        for name in ["host", "x-amz-target"] {
            let needed = name == "host" || request.headers.contains_key(TARGET);
            if needed && !signed_headers.split(';').any(|signed| signed == name) {
                return Err(Refusal::Incomplete(format!("SignedHeaders must include {name}")));
            }
        }
        Ok(Self {
            access_key_id: key.to_owned(),
            session_token: field("Security-Token").ok().map(str::to_owned),
            signing_name: signing_name.to_owned(),
            region: region.to_owned(),
            signed_at,
            lifetime,
            signed_headers,
            signature: field("Signature")?.to_owned(),
        })
    }

    pub fn verify(
        &self,
        request: &Parts,
        body: &[u8],
        key: &AccessKey,
        now: SystemTime,
    ) -> Result<(), Refusal> {
        self.check_clock(now)?;
        let mut headers = Vec::new();
        for name in self.signed_headers.split(';') {
            let values = request.headers.get_all(name);
            if values.iter().next().is_none() {
                return Err(Refusal::Incomplete(format!("the signed header {name} is missing")));
            }
            for value in values {
                headers.push((name, str::from_utf8(value.as_bytes()).or(Err(Refusal::Mismatch))?));
            }
        }

        let expected = (self.plain_signature(request, &headers, body, key))
            .or_else(|| self.any_signature(request, headers, body, key))
            .ok_or(Refusal::Mismatch)?;
        match expected.as_bytes().ct_eq(self.signature.as_bytes()).into() {
            true => Ok(()),
            false => Err(Refusal::Mismatch),
        }
    }

    /// Of a request that is canonical as it stands, as nearly all are. AWS's signer takes several
    /// times as long, and gives the same.
    fn plain_signature(
        &self,
        request: &Parts,
        headers: &[(&str, &str)],
        body: &[u8],
        key: &AccessKey,
    ) -> Option<String> {
        let date = headers.iter().find(|(name, _)| *name == "x-amz-date")?.1;
        let is_canonical = |(name, value): &(&str, &str)| {
            !name.bytes().any(|b| b.is_ascii_uppercase())
                && value.trim() == *value
                && !value.contains("  ")
                && !value.contains('\t')
        };
        let is_plain = self.lifetime.is_none()
            && key.session_token.is_none()
            && request.uri.path_and_query().is_some_and(|it| it == "/")
            && date.len() == "20260131T235959Z".len()
            && headers.is_sorted_by(|one, next| one.0 < next.0)
            && headers.iter().all(is_canonical);
        let scope =
            [date.get(..8).filter(|_| is_plain)?, &self.region, &self.signing_name, "aws4_request"];

        let mut canonical = digest::Context::new(&digest::SHA256);
        let mut add = |parts: &[&str]| parts.iter().for_each(|it| canonical.update(it.as_bytes()));
        add(&[request.method.as_str(), "\n/\n\n"]);
        headers.iter().for_each(|(name, value)| add(&[name, ":", value, "\n"]));
        add(&["\n", &self.signed_headers, "\n", &hex(digest::digest(&digest::SHA256, body))]);
        let text = [ALGORITHM, date, &scope.join("/"), &hex(canonical.finish())].join("\n");

        Some(hex(hmac::sign(&signing_key(&key.secret, scope), text.as_bytes())))
    }

    fn any_signature(
        &self,
        request: &Parts,
        headers: Vec<(&str, &str)>,
        body: &[u8],
        key: &AccessKey,
    ) -> Option<String> {
        let mut settings = SigningSettings::default();
        settings.excluded_headers = None;
        let mut query = request.uri.query().unwrap_or_default().to_owned();
        if self.lifetime.is_some() {
            settings.signature_location = SignatureLocation::QueryParams;
            settings.expires_in = self.lifetime;
            query = query
                .split('&')
                .filter(|pair| !is_signing_parameter(pair))
                .collect::<Vec<_>>()
                .join("&");
        }
        let uri = format!("{}?{query}", request.uri.path());
        let signer = Signer { key, region: &self.region, signing_name: &self.signing_name };
        let (method, body) = (request.method.as_str(), SignableBody::Bytes(body));
        let signable = SignableRequest::new(method, uri, headers.into_iter(), body).ok()?;
        Some(signer.run(signable, settings, self.signed_at)?.1)
    }

    fn check_clock(&self, now: SystemTime) -> Result<(), Refusal> {
        let state = match now.duration_since(self.signed_at) {
            Ok(age) if age > self.lifetime.unwrap_or(MOST_SKEW) => "expired",
            Err(early) if early.duration() > MOST_SKEW => "not yet current",
            _ => return Ok(()),
        };
        let spell =
            |time| Timestamp::try_from(time).unwrap_or_default().strftime(DATE_FORMAT).to_string();
        Err(Refusal::Clock { state, signed: spell(self.signed_at), now: spell(now) })
    }
}

/// Deriving one is most of a signature's cost, and a busy caller needs the same one all day.
fn signing_key(secret: &str, scope: [&str; 4]) -> hmac::Key {
    thread_local!(static LATEST: Cell<Option<([String; 5], hmac::Key)>> = const { Cell::new(None) });
    let new = |bytes: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, bytes);
    let [day, region, service, end] = scope;
    let parts = [secret, day, region, service, end];
    // Both secrets are ours, so the time that comparing them takes tells a caller nothing of use.
    let (parts, key) = LATEST.take().filter(|(known, _)| *known == parts).unwrap_or_else(|| {
        let first = new(["AWS4", secret].concat().as_bytes());
        let key = scope.iter().fold(first, |key, it| new(hmac::sign(&key, it.as_bytes()).as_ref()));
        (parts.map(str::to_owned), key)
    });
    LATEST.set(Some((parts, key.clone())));
    key
}

/// Of two with one name, the later counts.
type Fields<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

/// The fields of the `Authorization` header and its companions, named as in a presigned URL.
fn header_fields(request: &Parts) -> Fields<'_> {
    let header = header_text(request, AUTHORIZATION).unwrap_or_default();
    let (algorithm, rest) = header.split_once(' ').unwrap_or((header, ""));
    let companions = [("Date", DATE), ("Security-Token", TOKEN)]
        .into_iter()
        .filter_map(|(field, name)| Some((field, header_text(request, name)?)));
    (rest.split(',').filter_map(|field| field.trim().split_once('=')))
        .chain([("Algorithm", algorithm)])
        .chain(companions)
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

fn query_fields(request: &Parts) -> Result<Fields<'_>, Refusal> {
    let fields: Fields<'_> =
        form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
            .filter_map(|(name, value)| {
                Some((name.strip_prefix("X-Amz-")?.to_owned().into(), value))
            })
            .collect();
    if fields.is_empty() { Err(Refusal::Unsigned) } else { Ok(fields) }
}

/// Whether the signer adds this parameter itself.
fn is_signing_parameter(pair: &str) -> bool {
    let name = pair.split('=').next().and_then(|name| name.strip_prefix("X-Amz-"));
    matches!(
        name,
        Some("Algorithm" | "Credential" | "Date" | "Expires" | "SignedHeaders" | "Signature")
    )
}

pub struct Signer<'a> {
    pub key: &'a AccessKey,
    pub region: &'a str,
    pub signing_name: &'a str,
}

impl Signer<'_> {
    /// Adds the signature's headers. `None` if the key or the region cannot go in a header.
    pub fn sign<B>(
        &self,
        request: &mut http::Request<B>,
        body: &[u8],
        now: SystemTime,
    ) -> Option<()> {
        // The signer panics on such text.
        if ![&self.key.id, self.region, self.key.session_token.as_deref().unwrap_or_default()]
            .iter()
            .all(|text| text.bytes().all(|b| b.is_ascii_graphic()))
        {
            return None;
        }
        let headers = (request.headers().iter())
            .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let (method, uri) = (request.method().as_str(), request.uri().to_string());
        let signable =
            SignableRequest::new(method, uri, headers, SignableBody::Bytes(body)).ok()?;
        let (instructions, _) = self.run(signable, SigningSettings::default(), now)?;
        instructions.apply_to_request_http1x(request);
        Some(())
    }

    fn run(
        &self,
        request: SignableRequest<'_>,
        settings: SigningSettings,
        time: SystemTime,
    ) -> Option<(SigningInstructions, String)> {
        let AccessKey { id, secret, session_token } = self.key;
        let identity =
            aws_credential_types::Credentials::new(id, secret, session_token.clone(), None, "")
                .into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(self.region)
            .name(self.signing_name)
            .time(time)
            .settings(settings)
            .build()
            .ok()?;
        Some(aws_sigv4::http_request::sign(request, &parameters.into()).ok()?.into_parts())
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn the_short_way_gives_the_signature_that_aws_does(
        value in "[a \t;é]{0,4}",
        path in "/|/|/a|/\\?|/\\?b=1",
        body in "[a-z]{0,9}",
        secret in "[ab]",
        region in "[ab]",
    ) {
        let key = AccessKey::new("id", secret);
        let request = http::Request::post(&path).header("host", "h").header("x-own", value.as_bytes());
        let mut request = request.body(()).unwrap();
        let signer = Signer { key: &key, region: &region, signing_name: "ecs" };
        signer.sign(&mut request, b"", SystemTime::UNIX_EPOCH).unwrap();
        let request = request.into_parts().0;
        let signed_headers = "host;x-amz-date;x-own".to_owned();
        let claim = Claim { signed_headers, ..Claim::of(&request).unwrap() };
        let headers = vec![("host", "h"), ("x-amz-date", "19700101T000000Z"), ("x-own", &*value)];
        let plain = claim.plain_signature(&request, &headers, body.as_bytes(), &key);
        assert!(plain.is_some() || path != "/" || value.contains([' ', '\t']));
        assert!(plain.is_none() || plain == claim.any_signature(&request, headers, body.as_bytes(), &key));
    }
}
