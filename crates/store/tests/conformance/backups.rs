use store::backup::{self, Place};
use store::logs::Group;

use crate::backend::{Backend, load, on_both, write};
use crate::logs::{event, stream, times};
use crate::records::{entry, scan};

on_both!(a_backup_goes_through_the_other_store_and_back, a_damaged_backup_restores_nothing);

fn fill(backend: &Backend) -> tempfile::NamedTempFile {
    let mut stores = backend.open();
    let revision = load(&mut stores).0;
    stores.records.commit(revision, &[write("k\0", Some("é\n"))]).unwrap();
    stores.history.append(&[entry("a", "h", 1)]).unwrap();
    stores.audit.append(&[entry("a", "u", 2)]).unwrap();
    stores
        .logs
        .put(stream(&stores.logs, "g", Some(3)).1, &[event(4, "x"), event(5, "y")], 0)
        .unwrap();
    back_up(backend)
}

fn back_up(backend: &Backend) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    let counts = backup::write(backend.place(), true, &file).unwrap();
    assert_eq!(backup::verify(file.path()).unwrap(), counts);
    file
}

fn a_backup_goes_through_the_other_store_and_back(backend: &Backend) {
    let file = fill(backend);
    let refusal = backup::restore(file.path(), backend.place()).unwrap_err();
    assert!(refusal.to_string().contains("overwrites nothing"));

    let other = if let Place::Directory(_) = backend.place() {
        Backend::postgres()
    } else {
        Backend::sqlite()
    };
    backup::restore(file.path(), other.place()).unwrap();
    assert_eq!(std::fs::read(back_up(&other)).unwrap(), std::fs::read(&file).unwrap());
    let mut stores = other.open();
    assert_eq!(load(&mut stores).1, ["k\0=é\n"]);
    assert_eq!([scan(&stores.history, 9), scan(&stores.audit, 9)], [["h1"], ["u2"]]);
    let Group { id, bytes, .. } = stores.logs.group("g").unwrap().unwrap();
    assert_eq!(bytes, backend.open().logs.group("g").unwrap().unwrap().bytes);
    let (group, stream) = stream(&stores.logs, "new", None);
    stores.logs.put(stream, &[event(6, "z")], 0).unwrap();
    assert_eq!([times(&stores.logs, id), times(&stores.logs, group)], [vec![4, 5], vec![6]]);
}

fn a_damaged_backup_restores_nothing(backend: &Backend) {
    let (good, bad) = (fill(&Backend::sqlite()), tempfile::NamedTempFile::new().unwrap());
    let bytes = std::fs::read(&good).unwrap();
    // The first ten are gzip's own, which no checksum covers.
    for at in 10..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1;
        for damaged in [&bytes[..at], &flipped] {
            std::fs::write(&bad, damaged).unwrap();
            assert!(backup::verify(bad.path()).is_err(), "{at}");
        }
    }
    assert!(backup::restore(bad.path(), backend.place()).is_err());
    backup::restore(good.path(), backend.place()).unwrap();
}
