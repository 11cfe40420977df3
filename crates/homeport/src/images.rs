//! `homeport image`.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use agent::config::{Config, RuntimeKind};
use anyhow::{Context, Result, bail, ensure};

pub async fn import(config: &Config, file: &Path, name: Option<&str>) -> Result<()> {
    let failed = || format!("cannot import {}", file.display());
    let name = name
        .map(|it| {
            agent::ImageReference::parse(it)
                .filter(|it| !it.is_digest())
                .context("--name must be like web:1.2")
        })
        .transpose()?;
    let archive = open(file).with_context(failed)?;
    let names = match config.runtime {
        RuntimeKind::Containerd => {
            agent::containerd::Images::connect(config).await?.import(archive, name.as_ref()).await
        }
        RuntimeKind::Docker => {
            agent::docker::Docker::connect(config).await?.0.import(archive, name.as_ref()).await
        }
    };
    for name in names.with_context(failed)? {
        writeln!(std::io::stdout(), "{name}")?;
    }
    Ok(())
}

fn open(file: &Path) -> Result<Box<dyn Read + Send>> {
    ensure!(
        !file.is_dir(),
        "it is a directory: pipe `tar -C DIRECTORY -c .` to `homeport image import -`"
    );
    let source: Box<dyn Read + Send> = match file == "-" {
        true => Box::new(std::io::stdin()),
        false => Box::new(std::fs::File::open(file)?),
    };
    let mut source = BufReader::new(source);
    Ok(match source.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            bail!("it is compressed with zstd: pipe `zstd -dc` to `homeport image import -`")
        }
        _ => Box::new(source),
    })
}
