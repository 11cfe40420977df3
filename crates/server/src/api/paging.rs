//! Pages of a list. A token holds the last key, so changes between pages skip and repeat nothing.

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ring::hmac;

use super::errors::{Result, invalid};
use super::handler::Call;

#[derive(Clone, Copy)]
pub struct PageSize {
    pub usual: u16,
    pub most: u16,
}

impl PageSize {
    pub const FIFTY: Self = Self { usual: 50, most: 50 };
    pub const HUNDRED: Self = Self { usual: 100, most: 100 };
    pub const THOUSAND: Self = Self { usual: 1000, most: 1000 };
}

pub struct PageKey(hmac::Key);

impl PageKey {
    /// From a secret that lasts, so that a token outlives a restart.
    pub fn derive(secret: &[u8]) -> Self {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, secret);
        Self(hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&secret, b"page tokens").as_ref()))
    }

    fn seal(&self, operation: &str, last: &str) -> String {
        let tag = hmac::sign(&self.0, format!("{operation} {last}").as_bytes());
        BASE64.encode([tag.as_ref(), last.as_bytes()].concat())
    }

    fn open(&self, operation: &str, token: &str) -> Option<String> {
        let bytes = BASE64.decode(token).ok()?;
        let (tag, last) = bytes.split_at_checked(ring::digest::SHA256_OUTPUT_LEN)?;
        let last = std::str::from_utf8(last).ok()?;
        hmac::verify(&self.0, format!("{operation} {last}").as_bytes(), tag).ok()?;
        Some(last.to_owned())
    }
}

pub struct Page<'a, K> {
    /// The last key of the page before.
    pub after: Option<K>,
    size: usize,
    call: &'a Call,
}

impl Call {
    pub fn page<K: FromStr>(
        &self,
        PageSize { usual, most }: PageSize,
        max_results: Option<i32>,
        token: &Option<String>,
    ) -> Result<Page<'_, K>> {
        let size = max_results.map_or(Some(usual), |asked| u16::try_from(asked).ok());
        let size = size.filter(|size| (1..=most).contains(size)).ok_or_else(|| {
            invalid(format!("The page size (maxResults) must be between 1 and {most}."))
        })?;
        let after = token.as_deref().filter(|token| !token.is_empty()).map(|token| {
            let last = self.shared.api.page_key.open(&self.action, token);
            last.and_then(|last| last.parse().ok()).ok_or_else(|| {
                invalid(format!(
                    "nextToken is not from {}.",
                    self.action.rsplit(':').next().unwrap_or_default()
                ))
            })
        });
        Ok(Page { after: after.transpose()?, size: size.into(), call: self })
    }
}

impl<K: ToString> Page<'_, K> {
    pub fn size(&self) -> usize {
        self.size
    }

    /// `keys` starts after `self.after`. Gives the page, and a token if there is more.
    pub fn fill<T>(
        &self,
        mut keys: impl Iterator<Item = K>,
        show: impl Fn(&K) -> T,
    ) -> (Option<Vec<T>>, Option<String>) {
        let page: Vec<K> = keys.by_ref().take(self.size).collect();
        let last = page.last().filter(|_| page.len() == self.size && keys.next().is_some());
        let Call { shared, action, .. } = self.call;
        let token = last.map(|last| shared.api.page_key.seal(action, &last.to_string()));
        (Some(page.iter().map(show).collect()), token)
    }
}

impl<K: ToString + Ord> Page<'_, K> {
    /// For a list that is short enough to be walked from its start, in the order of its keys.
    pub fn of<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> K,
    ) -> (Vec<T>, Option<String>) {
        let is_new = |item: &T| self.after.as_ref().is_none_or(|after| key(item) > *after);
        let mut page: Vec<T> = items.into_iter().filter(is_new).take(self.size + 1).collect();
        let (_, token) = self.fill(page.iter().map(&key), |_| ());
        page.truncate(self.size);
        (page, token)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn only_our_own_token_for_the_same_list_opens(last: String, at: usize, noise: String) {
            let key = PageKey::derive(b"secret");
            let token = key.seal("ListTasks", &last);
            prop_assert_eq!(key.open("ListTasks", &token), Some(last));
            prop_assert_eq!(key.open("ListClusters", &token), None);
            prop_assert_eq!(PageKey::derive(b"other").open("ListTasks", &token), None);
            prop_assert_eq!(key.open("ListTasks", &noise), None);

            let mut bytes = BASE64.decode(&token).unwrap();
            let at = at % bytes.len();
            bytes[at] ^= 1;
            prop_assert_eq!(key.open("ListTasks", &BASE64.encode(bytes)), None);
        }
    }
}
