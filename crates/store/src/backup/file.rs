//! A backup's format: lines of JSON, gzipped.
//!
//! The first line has the format. Each table has a line with its name, and then an array for each
//! row, with blobs in base64. The last line has the SHA-256 of all before it.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use ring::digest::{Context, SHA256};
use serde_json::{Value as Json, json};

use super::Table;
use crate::Error;
use crate::sql::{Row, Value};

const FORMAT: i64 = 1;
const LONGEST_LINE_BYTES: u64 = 64 << 20;
const BATCH_BYTES: usize = 1 << 20;

pub struct Writer<W: Write> {
    lines: BufWriter<GzEncoder<W>>,
    digest: Context,
}

impl<W: Write> Writer<W> {
    pub fn new(to: W) -> Result<Self, Error> {
        let lines = BufWriter::new(GzEncoder::new(to, Compression::fast()));
        let mut writer = Self { lines, digest: Context::new(&SHA256) };
        writer.line(&json!({"homeportBackup": FORMAT})).and(Ok(writer))
    }

    pub fn begin(&mut self, table: &Table) -> Result<(), Error> {
        self.line(&heading(table))
    }

    pub fn row(&mut self, row: Row) -> Result<(), Error> {
        let spell = |value| match value {
            Value::Int(number) => json!(number),
            Value::Text(text) => json!(text),
            Value::Blob(bytes) => json!(BASE64.encode(bytes)),
        };
        self.line(&row.into_iter().map(spell).collect())
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.line(&trailer(&self.digest))?;
        Ok(self.lines.into_inner().map_err(|error| error.into_error())?.finish()?.flush()?)
    }

    fn line(&mut self, json: &Json) -> Result<(), Error> {
        let text = format!("{json}\n");
        self.digest.update(text.as_bytes());
        Ok(self.lines.write_all(text.as_bytes())?)
    }
}

pub struct Reader {
    path: PathBuf,
    lines: BufReader<MultiGzDecoder<File>>,
    /// Of all before `text`.
    digest: Context,
    text: Vec<u8>,
    /// `text`, parsed. It has not been dealt with.
    next: Json,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let refused = |what: &str| Error::Refused(format!("{} {what}", path.display()));
        let file =
            File::open(path).map_err(|error| refused(&format!("cannot be read: {error}")))?;
        if !file.metadata()?.is_file() {
            return Err(refused("is not a plain file, which can be checked before it is used"));
        }
        let (lines, digest) = (BufReader::new(MultiGzDecoder::new(file)), Context::new(&SHA256));
        let mut reader =
            Self { path: path.to_owned(), lines, digest, text: Vec::new(), next: Json::Null };
        match reader.advance().ok().and_then(|_| reader.next["homeportBackup"].as_i64()) {
            Some(FORMAT) => reader.advance().and(Ok(reader)),
            Some(found) if found > FORMAT => {
                Err(Error::Newer { place: path.display().to_string(), found, known: FORMAT })
            }
            _ => Err(refused("is not a backup of Homeport's, or is cut short")),
        }
    }

    /// Gives `take` its rows in batches, and returns how many there were.
    pub fn table(
        &mut self,
        table: &Table,
        take: &mut dyn FnMut(&[Row]) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        if self.advance()? != heading(table) {
            return Err(self.damaged());
        }
        let (mut batch, mut bytes, mut count) = (Vec::new(), 0, 0);
        while self.next.is_array() {
            (bytes, count) = (bytes + self.text.len(), count + 1);
            batch.push(row(self.advance()?, table.types).ok_or_else(|| self.damaged())?);
            if bytes > BATCH_BYTES {
                take(&std::mem::take(&mut batch))?;
                bytes = 0;
            }
        }
        take(&batch).and(Ok(count))
    }

    pub fn finish(&mut self) -> Result<(), Error> {
        let is_whole =
            self.next == trailer(&self.digest) && self.lines.fill_buf().is_ok_and(<[u8]>::is_empty);
        is_whole.then_some(()).ok_or_else(|| self.damaged())
    }

    /// Returns what was next.
    fn advance(&mut self) -> Result<Json, Error> {
        self.digest.update(&std::mem::take(&mut self.text));
        let read = self.lines.by_ref().take(LONGEST_LINE_BYTES).read_until(b'\n', &mut self.text);
        let json = read.ok().and_then(|_| serde_json::from_slice(&self.text).ok());
        let json = json.ok_or_else(|| self.damaged())?;
        Ok(std::mem::replace(&mut self.next, json))
    }

    fn damaged(&self) -> Error {
        Error::Refused(format!("{} is cut short or damaged", self.path.display()))
    }
}

fn heading(table: &Table) -> Json {
    json!({"table": table.name})
}

fn trailer(digest: &Context) -> Json {
    let hex = digest
        .clone()
        .finish()
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect::<String>();
    json!({"sha256": hex})
}

fn row(json: Json, types: &str) -> Option<Row> {
    let Json::Array(all) = json else { return None };
    let read = |(json, kind)| match (kind, json) {
        ('i', Json::Null) => Some(Value::Int(None)),
        ('t', Json::Null) => Some(Value::Text(None)),
        ('i', Json::Number(number)) => number.as_i64().map(Value::from),
        ('t', Json::String(text)) => Some(Value::Text(Some(text.into()))),
        ('b', Json::String(text)) => Some(Value::Blob(BASE64.decode(text).ok()?.into())),
        _ => None,
    };
    (all.len() == types.len()).then(|| all.into_iter().zip(types.chars()).map(read).collect())?
}
