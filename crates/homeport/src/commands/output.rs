//! What commands print. Others' text passes through `printable`, so it cannot steer a terminal.

use std::io::{IsTerminal, Write};

use serde::Serialize;

/// As if by SIGPIPE.
const BROKEN_PIPE: i32 = 141;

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

pub fn write(bytes: impl AsRef<[u8]>) {
    let mut out = std::io::stdout().lock();
    if let Err(error) = out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        if error.kind() == std::io::ErrorKind::BrokenPipe {
            std::process::exit(BROKEN_PIPE);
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

/// Cuts the ids in a message to the length at which we show them.
pub fn brief(message: &str) -> String {
    let words = message.split_inclusive(|c: char| !c.is_ascii_hexdigit()).map(|word| {
        let (id, rest) =
            word.split_at(word.trim_end_matches(|c: char| !c.is_ascii_hexdigit()).len());
        if id.len() == 32 { aws::short_id(id).to_owned() + rest } else { word.to_owned() }
    });
    words.collect()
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
        "ACTIVE" | "COMPLETED" | "HEALTHY" | "OK" | "RUNNING" | "STEADY" => Some(32),
        "DISCONNECTED" | "FAILED" | "UNHEALTHY" => Some(31),
        "DELETED" | "STOPPED" => None,
        _ => Some(33),
    }
}

/// Such as `1 task` or `2 tasks`.
pub fn count(number: impl std::fmt::Display, thing: &str) -> String {
    let number = number.to_string();
    format!("{number} {thing}{}", if number == "1" { "" } else { "s" })
}

#[test]
fn control_characters_are_spelt_out_and_ids_are_cut() {
    assert_eq!(printable("a\x1b[2J\u{9b}\u{202e}\né"), r"a\u{1b}[2J\u{9b}\u{202e}\né");
    assert_eq!(
        brief(&format!("(task {}) {}", "ab".repeat(16), "c".repeat(33))),
        format!("(task abababab) {}", "c".repeat(33))
    );
}
