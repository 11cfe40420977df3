//! `--store`, and `homeport backup` and `restore`, which work on the store and not through a server.

use std::io::{IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws::tls::{self, Check};
use store::backup::{self, Counts, Place};
use store::postgres::{Address, Database, Verify};

use crate::cli::StoreArgs;
use crate::data_dir::DataDir;
use crate::env::Published;

/// `None` is SQLite.
pub fn database(args: &StoreArgs) -> Result<Option<Database>> {
    let Some(url) = args.store.as_deref().filter(|url| !url.is_empty()) else { return Ok(None) };
    let address = Address::parse(url, std::env::var("PGPASSWORD").ok(), |verify, bundle| {
        let check = match verify {
            Verify::Nothing => Check::Nothing,
            Verify::Authority => Check::Authority,
            Verify::Name => Check::Name,
        };
        tls::config(check, bundle)
    });
    Ok(Some(Database::at(address?)))
}

/// A flag that is forgotten must not bring back what SQLite held before a move, or start afresh.
pub fn check_is_not_moved(directory: &Path) -> Result<()> {
    if let Ok(Some(Published { database: Some(name), .. })) = Published::read(directory) {
        bail!("the server of {} keeps its data in {name}: pass --store", directory.display());
    }
    Ok(())
}

/// An empty database would start a new installation, and hide the one in the directory.
pub async fn check_is_not_left_behind(directory: &Path, database: Database) -> Result<()> {
    if store::sqlite::exists_in(directory) {
        let (name, place) = (database.to_string(), directory.display());
        let has_records = tokio::task::spawn_blocking(move || database.has_records()).await?;
        ensure!(
            has_records.with_context(|| format!("cannot use {name}"))?,
            "{name} is empty, and {place} has an installation. Move that with `homeport backup` and `restore --store`, or choose another --data-dir"
        );
        tracing::warn!("the *.db files in {place} are not used with --store");
    }
    Ok(())
}

pub fn back_up(data: &DataDir, args: &StoreArgs, file: &Path, has_events: bool) -> Result<()> {
    let (database, directory) = (database(args)?, data.server());
    let place = match &database {
        Some(database) => Place::Database(database),
        None => check_is_not_moved(&directory).and(Ok(Place::Directory(&directory)))?,
    };
    let counts = if file == Path::new("-") {
        ensure!(!std::io::stdout().is_terminal(), "a backup is not for a terminal: name a file");
        backup::write(place, has_events, std::io::stdout().lock())?
    } else {
        let unwritable =
            |error: std::io::Error| anyhow!("cannot write {}: {}", file.display(), error.kind());
        ensure!(!file.exists(), "{} exists, and a backup overwrites nothing", file.display());
        let path = std::path::absolute(file).map_err(unwritable)?;
        let folder = path.parent().context("name a file")?;
        let draft = tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?;
        let counts =
            backup::write(place, has_events, draft.as_file()).context("no backup was made")?;
        draft.as_file().sync_all().map_err(unwritable)?;
        draft.persist_noclobber(&path).map_err(|it| unwritable(it.error))?;
        std::fs::File::open(folder)
            .and_then(|it| it.sync_all())
            .and(Ok(counts))
            .map_err(unwritable)?
    };
    tell(&format!(
        "Backed up {}. It is of no use without the sealing key, which is not in it.",
        summary(&counts)
    ))
}

pub fn restore(data: &DataDir, args: &StoreArgs, file: &Path, is_dry_run: bool) -> Result<()> {
    let (database, held) = (database(args)?, summary(&backup::verify(file)?));
    match &database {
        _ if is_dry_run => return tell(&format!("The backup is whole, with {held}.")),
        Some(database) => backup::restore(file, Place::Database(database))?,
        None => {
            let directory = data.create_server()?;
            backup::restore(file, Place::Directory(&directory))?;
            if let Ok(Some(published)) = Published::read(&directory) {
                Published { database: None, ..published }.write(&directory)?;
            }
        }
    }
    let place = database.map_or_else(|| data.server().display().to_string(), |it| it.to_string());
    tell(&format!(
        "Restored {held} to {place}.\nStart the server with its keys, then run `homeport unknown ls`."
    ))
}

fn summary(counts: &Counts) -> String {
    let of =
        |table: &str| counts.iter().find(|(name, _)| *name == table).map_or(0, |(_, count)| *count);
    let count = |number, thing| crate::commands::output::count(number, thing);
    let (records, past) = (count(of("records"), "record"), count(of("history"), "row"));
    format!(
        "{records}, {past} of older tasks and metrics, {} and {}",
        count(of("audit"), "audited call"),
        count(of("streams"), "log stream")
    )
}

fn tell(text: &str) -> Result<()> {
    Ok(writeln!(std::io::stderr(), "{text}")?)
}
