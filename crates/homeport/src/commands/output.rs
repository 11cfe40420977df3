//! What commands print. Others' text passes through `printable`, so it cannot steer a terminal.

use std::io::{IsTerminal, Write};

use serde::Serialize;

/// As if by SIGPIPE.
pub const BROKEN_PIPE: u8 = 141;

#[derive(Clone, Copy)]
pub struct Output {
    pub is_json: bool,
}

impl Output {
    /// Progress and advice. With `--json` they go to standard error.
    pub fn say(self, text: impl AsRef<str>) {
        let lines: String = text.as_ref().split('\n').map(|line| printable(line) + "\n").collect();
        if self.is_json { write_error(lines) } else { write(lines) }
    }

    /// A command's outcome: the JSON, or what `for_people` prints.
    pub fn result(self, value: &impl Serialize, for_people: impl FnOnce()) {
        match self.is_json {
            true => write(serde_json::to_string_pretty(value).unwrap_or_default() + "\n"),
            false => for_people(),
        }
    }
}

pub fn warn(text: impl AsRef<str>) {
    write_error(format!("warning: {}\n", printable(text.as_ref())));
}

/// One of a stream of values.
pub fn json_line(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default() + "\n"
}

pub fn try_write(bytes: impl AsRef<[u8]>) -> std::io::Result<()> {
    let mut out = std::io::stdout().lock();
    out.write_all(bytes.as_ref()).and_then(|()| out.flush())
}

/// For a command that has nothing to undo if nobody is reading.
pub fn write(bytes: impl AsRef<[u8]>) {
    if let Err(error) = try_write(bytes) {
        if error.kind() == std::io::ErrorKind::BrokenPipe {
            std::process::exit(BROKEN_PIPE.into());
        }
        write_error(format!("homeport: cannot print: {error}\n"));
        std::process::exit(1);
    }
}

pub fn write_error(bytes: impl AsRef<[u8]>) {
    let _ = std::io::stderr().write_all(bytes.as_ref());
}

pub fn printable(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::new(), |mut safe, c| {
        if is_unsafe(c) {
            safe.extend(c.escape_default())
        } else {
            safe.push(c)
        }
        safe
    })
}

pub fn has_colour() -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    std::io::stdout().is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}

pub fn paint(code: u8, text: &str) -> String {
    format!("\x1b[{code}m{text}\x1b[0m")
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows = [headings.map(str::to_owned)].into_iter().chain(rows);
    let rows: Vec<_> = rows
        .map(|row| row.map(|cell| if cell.is_empty() { "-".to_owned() } else { printable(&cell) }))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let (has_colour, mut text) = (has_colour(), String::new());
    for (position, row) in rows.iter().enumerate() {
        for (column, cell) in row.iter().enumerate() {
            let colour = if position == 0 {
                Some(1)
            } else {
                tone(cell).filter(|_| headings[column] == "STATE")
            };
            text += &colour
                .filter(|_| has_colour)
                .map_or_else(|| cell.clone(), |code| paint(code, cell));
            text += &if column + 1 == N {
                "\n".to_owned()
            } else {
                " ".repeat(widths[column] + 2 - cell.chars().count())
            };
        }
    }
    write(text);
}

fn tone(condition: &str) -> Option<u8> {
    match condition {
        "ACTIVE" | "COMPLETED" | "DONE" | "HEALTHY" | "LEADER" | "OK" | "RUNNING" | "STANDBY"
        | "STEADY" => Some(32),
        "DISCONNECTED" | "FAILED" | "SILENT" | "UNFIT" | "UNHEALTHY" => Some(31),
        "DELETED" | "DISABLED" | "STOPPED" => None,
        "CREATE_COMPLETE" | "UPDATE_COMPLETE" => Some(32),
        other if other.ends_with("_FAILED") => Some(31),
        _ => Some(33),
    }
}

/// Such as `1 task` or `2 tasks`.
pub fn count(number: impl std::fmt::Display, thing: &str) -> String {
    let number = number.to_string();
    format!("{number} {thing}{}", if number == "1" { "" } else { "s" })
}

#[test]
fn control_characters_are_spelt_out() {
    assert_eq!(printable("a\x1b[2J\u{9b}\u{202e}\né"), r"a\u{1b}[2J\u{9b}\u{202e}\né");
}
