//! Every value that is secret, whoever's it is. They are all here, so a new key reaches them all.

use std::sync::Arc;

use model::Name;

use crate::{Error, Result, State, Tx};

/// The shell's cipher. It is called within a command, so a rotation cannot overtake a write.
pub trait Seal {
    /// The text opens only under the same label.
    fn seal(&self, label: &str, value: &[u8]) -> Result<String>;

    fn open(&self, label: &str, text: &str) -> Option<Vec<u8>>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sealed {
    /// Says whose it is, such as `access-key/ID`.
    pub label: Name,
    pub text: String,
}

pub fn put(tx: &mut Tx<'_>, seal: &dyn Seal, label: &str, value: &[u8]) -> Result<()> {
    tx.put(Sealed { label: label.into(), text: seal.seal(label, value)? });
    Ok(())
}

pub fn remove(tx: &mut Tx<'_>, label: &str) {
    tx.remove::<Sealed>(&label.into());
}

/// Returns how many values there are.
pub fn reseal(tx: &mut Tx<'_>, seal: &dyn Seal) -> Result<usize> {
    let state = tx.state.clone();
    for label in state.sealed.keys() {
        put(tx, seal, label, &state.unseal(seal, label)?)?;
    }
    Ok(state.sealed.len())
}

impl State {
    pub fn sealed(&self, label: &str) -> Option<&Sealed> {
        self.sealed.get(label).map(Arc::as_ref)
    }

    /// In order.
    pub fn labels_under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        let labels = self.sealed.range(Name::from(prefix)..).map(|(label, _)| &**label);
        labels.take_while(move |label| label.starts_with(prefix))
    }

    pub fn unseal(&self, seal: &dyn Seal, label: &str) -> Result<Vec<u8>> {
        let value = self.sealed(label).and_then(|sealed| seal.open(label, &sealed.text));
        value.ok_or_else(|| Error::Server(format!("The stored value of {label} is damaged.")))
    }
}
