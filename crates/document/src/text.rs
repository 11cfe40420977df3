//! A file's bytes as text, whichever editor or shell saved it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// `-` is standard input.
pub fn read(path: &Path) -> Result<String> {
    read_up_to(path, 1)
}

pub fn read_up_to(path: &Path, mib: u32) -> Result<String> {
    let read = || -> Result<String> {
        let source: Box<dyn Read> =
            if path == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take((u64::from(mib) << 20) + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= (mib as usize) << 20, "it is larger than {mib} MiB");
        decode(&bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn decode(bytes: &[u8]) -> Result<String> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>());
        text.ok()
            .filter(|text| odd.is_empty() && !text.contains('\0'))
            .context("it is not valid UTF-8 or UTF-16")
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [_, 0, ..] => wide(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, _, ..] => wide(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let valid = &bytes[..error.utf8_error().valid_up_to()];
            anyhow::anyhow!(
                "line {} is not UTF-8: save the file as that",
                valid.split(|byte| *byte == b'\n').count()
            )
        })?,
    };
    // YAML's parser would take one for the end of the file.
    ensure!(!text.contains('\0'), "it has a NUL byte, so it is not text");
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
