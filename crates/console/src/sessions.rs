//! Who has a sign-in link, and who has used one. Both are only in memory.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use aws::Error;
use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};

const MOST: usize = 1000;

/// Secrets that each stand for a `P` for a while.
pub struct Grants<P> {
    pub life: Duration,
    /// By digest, so that the time of a search tells nothing of a secret.
    holders: HashMap<String, (Instant, P)>,
}

impl<P: Clone> Grants<P> {
    pub fn new(life: Duration) -> Self {
        Self { life, holders: HashMap::new() }
    }

    pub fn grant(&mut self, holder: P, now: Instant) -> Result<String, Error> {
        self.holders.retain(|_, (until, _)| now < *until);
        if self.holders.len() >= MOST {
            return Err(Error::throttling());
        }
        let bytes = generate::<[u8; 32]>(&SystemRandom::new());
        let secret = aws::hex(
            bytes.map_err(|_| Error::server("The system gives no random numbers."))?.expose(),
        );
        self.holders.insert(derive("key", &secret), (now + self.life, holder));
        Ok(secret)
    }

    pub fn holder(&self, secret: &str, now: Instant) -> Option<P> {
        let (until, holder) = self.holders.get(&derive("key", secret))?;
        (now < *until).then(|| holder.clone())
    }

    pub fn revoke(&mut self, secret: &str, now: Instant) -> Option<P> {
        let (until, holder) = self.holders.remove(&derive("key", secret))?;
        (now < until).then_some(holder)
    }
}

/// Only a page of this session can know it.
pub fn form_token(session: &str) -> String {
    derive("form", session)
}

fn derive(purpose: &str, secret: &str) -> String {
    aws::hex(digest(&SHA256, format!("{purpose} {secret}").as_bytes()).as_ref())
}

#[test]
fn a_grant_ends_with_its_life_or_when_it_is_revoked() {
    let (now, life) = (Instant::now(), Duration::from_secs(60));
    let mut grants = Grants::new(life);
    let [first, second] = [1, 2].map(|holder| grants.grant(holder, now).unwrap());
    assert_eq!([grants.holder(&first, now), grants.holder(&first, now + life)], [Some(1), None]);
    assert_eq!([grants.revoke(&first, now), grants.revoke(&first, now)], [Some(1), None]);
    assert_eq!(grants.revoke(&second, now + life), None);
}
