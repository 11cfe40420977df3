use std::io::{self, Write};
use std::path::Path;

/// Durably gives a file new contents, readable only by its owner. A crash leaves the old or the new.
pub fn replace(path: &Path, contents: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    draft.write_all(contents.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    std::fs::File::open(directory)?.sync_all()
}
