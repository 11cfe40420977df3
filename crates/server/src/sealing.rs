//! The sealing key, under which the vault's values are encrypted. It is never in the store.
//!
//! Its file has a key on each line, in base64. The first seals, and any of them opens.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use control::State;
use control::vault::{self, Seal};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf;
use tokio::sync::Mutex;

use crate::api::access::sessions;
use crate::api::errors::Result;
use crate::writer::Writer;
use crate::{Fatal, files, random_bytes};

/// Every installation has this value, so it also shows whether a sealing key is the right one.
pub const SIGNING_KEY: &str = "signing-key";
const MOST_OPENED: usize = 20_000;
const SALT_BYTES: usize = 32;

type Key = [u8; 32];

pub struct Sealer {
    path: PathBuf,
    /// Retired keys stay until the next start, for readers of older snapshots.
    keys: RwLock<Vec<Key>>,
    /// Those that may still be needed to open the store. It is held during a rotation.
    in_file: Mutex<Vec<Key>>,
    /// Secret keys by their sealed texts, since opening one costs as much as the rest of authorization.
    opened: RwLock<HashMap<String, String>>,
}

impl Sealer {
    /// Makes a key only for a store that has nothing sealed.
    pub fn open(path: &Path, state: &State) -> std::result::Result<Self, Fatal> {
        let fatal = |what: &str| Fatal(format!("the sealing key {} {what}", path.display()));
        let advice = "restore it, or name it with --sealing-key-file. Nothing was changed";
        let sample = state.sealed(SIGNING_KEY);
        let keys = match std::fs::read(path) {
            Ok(text) => parse(&text).ok_or_else(|| {
                fatal("must have 32 bytes in base64 on each line, as `openssl rand -base64 32` prints")
            })?,
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(fatal(&format!("cannot be read: {error}")));
            }
            Err(_) if sample.is_some() => return Err(fatal(&format!("is missing: {advice}"))),
            Err(_) => {
                let keys = vec![random_bytes().map_err(|error| Fatal(error.message))?];
                write(path, &keys).map_err(|error| fatal(&format!("cannot be made: {error}")))?;
                keys
            }
        };
        let sealer = Self {
            path: path.to_owned(),
            keys: RwLock::new(keys.clone()),
            in_file: Mutex::new(keys),
            opened: RwLock::default(),
        };
        if sample.is_some() && state.unseal(&sealer, SIGNING_KEY).is_err() {
            return Err(fatal(&format!(
                "is not the one that this store was sealed with: {advice}"
            )));
        }
        Ok(sealer)
    }

    pub fn secret_key(&self, state: &State, label: &str) -> Option<String> {
        let text = &state.sealed(label)?.text;
        if let Some(known) = self.opened.read().unwrap_or_else(PoisonError::into_inner).get(text) {
            return Some(known.clone());
        }
        let secret = String::from_utf8(Seal::open(self, label, text)?).ok()?;
        let mut opened = self.opened.write().unwrap_or_else(PoisonError::into_inner);
        if opened.len() == MOST_OPENED {
            opened.clear();
        }
        opened.insert(text.clone(), secret.clone());
        Some(secret)
    }

    /// Whether the store is under one of the older keys, as when a rotation was cut short.
    pub fn is_ahead_of(&self, state: &State) -> bool {
        let sample = state.sealed(SIGNING_KEY).zip(self.keys().first().copied());
        sample.is_some_and(|(sealed, key)| open(&key, SIGNING_KEY, &sealed.text).is_none())
    }

    /// Returns how many values were sealed anew. At every moment the file opens what is stored.
    pub async fn rotate(self: &Arc<Self>, writer: &Writer) -> Result<usize> {
        let (mut in_file, new) = (self.in_file.lock().await, random_bytes()?);
        let keys: Vec<Key> = [new].into_iter().chain(in_file.iter().copied()).collect();
        self.store(keys.clone()).await?;
        *in_file = keys;
        self.keys.write().unwrap_or_else(PoisonError::into_inner).insert(0, new);
        let count = self.reseal(writer).await?;
        in_file.truncate(1);
        self.store(vec![new]).await.and(Ok(count))
    }

    /// Brings the store under the first key.
    pub async fn reseal(self: &Arc<Self>, writer: &Writer) -> Result<usize> {
        let (sealer, session_key) = (self.clone(), random_bytes()?);
        let written = writer.write(move |tx| {
            sessions::replace_key(tx, &*sealer, session_key)?;
            vault::reseal(tx, &*sealer)
        });
        Ok(written.await?.0)
    }

    async fn store(&self, keys: Vec<Key>) -> Result<()> {
        let path = self.path.clone();
        let written = tokio::task::spawn_blocking(move || write(&path, &keys)).await;
        Ok(written.map_err(std::io::Error::from).flatten().map_err(|error| {
            aws::Error::client(format!(
                "The server cannot write the sealing key's file: {}.",
                error.kind()
            ))
        })?)
    }

    fn keys(&self) -> Vec<Key> {
        self.keys.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Seal for Sealer {
    fn seal(&self, label: &str, value: &[u8]) -> control::Result<String> {
        let seal = || {
            let (salt, mut bytes) = (random_bytes::<SALT_BYTES>().ok()?, value.to_vec());
            let (key, nonce) = data_key(self.keys().first()?, &salt, label)?;
            key.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes).ok()?;
            Some(BASE64.encode([&salt, &bytes[..]].concat()))
        };
        seal().ok_or_else(|| control::Error::Server("The value could not be sealed.".to_owned()))
    }

    fn open(&self, label: &str, text: &str) -> Option<Vec<u8>> {
        self.keys().iter().find_map(|key| open(key, label, text))
    }
}

fn open(key: &Key, label: &str, text: &str) -> Option<Vec<u8>> {
    let mut bytes = BASE64.decode(text).ok()?;
    let (salt, sealed) = bytes.split_at_mut_checked(SALT_BYTES)?;
    let (key, nonce) = data_key(key, salt, label)?;
    key.open_in_place(nonce, Aad::empty(), sealed).ok().map(|value| value.to_vec())
}

/// Each value has a key of its own, so the nonce need not vary.
fn data_key(key: &Key, salt: &[u8], label: &str) -> Option<(LessSafeKey, Nonce)> {
    let (secret, purpose) =
        (hkdf::Salt::new(hkdf::HKDF_SHA256, salt).extract(key), [label.as_bytes()]);
    let key = UnboundKey::from(secret.expand(&purpose, &AES_256_GCM).ok()?);
    Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12])))
}

fn parse(text: &[u8]) -> Option<Vec<Key>> {
    let lines = str::from_utf8(text).ok()?.trim_start_matches('\u{feff}').split_whitespace();
    let keys: Option<Vec<_>> =
        lines.map(|line| BASE64.decode(line).ok()?.try_into().ok()).collect();
    keys.filter(|keys| !keys.is_empty())
}

fn write(path: &Path, keys: &[Key]) -> std::io::Result<()> {
    files::replace(path, &keys.iter().map(|key| BASE64.encode(key) + "\n").collect::<String>())
}

#[test]
fn a_value_opens_only_under_its_label_and_its_key() {
    let directory = tempfile::tempdir().unwrap();
    let [ours, other] = ["a", "b"]
        .map(|name| Sealer::open(&directory.path().join(name), &State::default()).unwrap());
    let text = ours.seal("x", b"value").unwrap();
    assert_eq!(Seal::open(&ours, "x", &text).unwrap(), b"value");
    assert_eq!([Seal::open(&ours, "y", &text), Seal::open(&other, "x", &text)], [None, None]);
    assert_ne!(text, ours.seal("x", b"value").unwrap());
}
