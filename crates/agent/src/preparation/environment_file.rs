//! One of `environmentFiles`. As in ECS, a value is the rest of its line, quotes included.

use std::collections::BTreeMap;
use std::io::{self, Read};

const LARGEST_BYTES: u64 = 1 << 20;

pub async fn read(path: &str) -> Result<BTreeMap<String, String>, String> {
    let owned = path.to_owned();
    let text = tokio::task::spawn_blocking(move || {
        // Opening a pipe would wait for ever.
        let found = std::fs::metadata(&owned)?;
        if !found.is_file() || found.len() > LARGEST_BYTES {
            return Err(io::Error::other("it must be a file of at most 1 MiB"));
        }
        io::read_to_string(std::fs::File::open(&owned)?.take(LARGEST_BYTES))
    });
    let text = text.await.map_err(io::Error::from).flatten();
    text.map(|text| parse(&text))
        .map_err(|error| format!("cannot read the environment file {path}: {error}"))
}

fn parse(text: &str) -> BTreeMap<String, String> {
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim_start);
    let pairs = lines.filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='));
    pairs
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

#[test]
fn a_file_is_read_as_ecs_reads_it() {
    let found = parse("\u{feff}A=old\r\n # B=1\r\nnoise\n=x\n\nA=\"a b\" # c=d\nEMPTY=");
    let expected = [("A", "\"a b\" # c=d"), ("EMPTY", "")];
    assert_eq!(found, expected.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
}
