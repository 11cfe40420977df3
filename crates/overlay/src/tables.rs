//! The machine's nftables tables that this process has written. It puts back any that vanishes,
//! since Debian's firewall begins each reload with `flush ruleset`.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use crate::Namespace;

const LOOK_EVERY: Duration = Duration::from_secs(5);

/// Their bodies, by name. It is held while one is written.
fn written() -> MutexGuard<'static, BTreeMap<String, String>> {
    static ALL: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Replaces it whole. With no body, it is deleted.
pub fn set(name: &str, body: Option<&str>) -> io::Result<()> {
    static WATCH: Once = Once::new();
    let mut all = written();
    Namespace::default().set_table(name, body)?;
    match body {
        Some(body) => all.insert(name.to_owned(), body.to_owned()),
        None => all.remove(name),
    };
    WATCH.call_once(|| drop(std::thread::Builder::new().name("tables".to_owned()).spawn(watch)));
    Ok(())
}

/// `command` is the quick way to give it this body.
pub(crate) fn amend(name: &str, command: &str, body: String) -> io::Result<()> {
    let (mut all, host) = (written(), Namespace::default());
    host.run("nft --file -", command).map(drop).or_else(|_| host.set_table(name, Some(&body)))?;
    all.insert(name.to_owned(), body);
    Ok(())
}

fn watch() {
    loop {
        std::thread::sleep(LOOK_EVERY);
        let (all, host) = (written(), Namespace::default());
        let listed = (!all.is_empty()).then(|| host.run("nft list tables ip", ""));
        let Some(Ok(listed)) = listed else { continue };
        let is_gone = |name: &str| listed.split_whitespace().all(|word| word != name);
        for (name, body) in all.iter().filter(|(name, _)| is_gone(name)) {
            match host.set_table(name, Some(body)) {
                Ok(()) => tracing::warn!("the nftables table {name} was deleted, and is put back"),
                Err(error) => tracing::error!("cannot put back the table {name}: {error}"),
            }
        }
    }
}
