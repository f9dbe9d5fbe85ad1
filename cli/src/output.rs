//! Printing. Names and values come from other people, so on a terminal they must stay text.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Printer {
    pub json: bool,
}

impl Printer {
    /// Prints `value` if JSON was asked for, and otherwise the lines.
    pub fn print(self, value: Value, lines: impl IntoIterator<Item = String>) -> io::Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        if self.json {
            // JSON escapes the C0 controls but not the C1 ones, which terminals obey too.
            let escape =
                |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() };
            writeln!(out, "{}", value.to_string().chars().map(escape).collect::<String>())?;
        } else {
            lines.into_iter().try_for_each(|line| writeln!(out, "{}", inert(&line)))?;
        }
        out.flush()
    }

    /// As [`Printer::print`], for a command whose exit code matters even if nobody reads its output.
    pub fn print_aside(
        self,
        value: Value,
        lines: impl IntoIterator<Item = String>,
    ) -> io::Result<()> {
        self.print(value, lines).or_else(|error| {
            if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) }
        })
    }

    /// Prints a node's data: as text for a person, and byte for byte into a pipe or a file.
    pub fn print_data(self, data: &[u8], mut fields: Value) -> io::Result<()> {
        if !self.json && !io::stdout().is_terminal() {
            let mut out = io::stdout().lock();
            return out.write_all(data).and_then(|()| out.flush());
        }
        match str::from_utf8(data) {
            Ok(text) => fields["data"] = json!(text),
            Err(_) => fields["data_base64"] = json!(BASE64_STANDARD.encode(data)),
        }
        self.print(fields, String::from_utf8_lossy(data).lines().map(String::from))
    }
}

/// Says on standard error how far long work has come, once a second.
pub struct Progress {
    last_shown: Instant,
}

impl Default for Progress {
    fn default() -> Self {
        Self { last_shown: Instant::now() }
    }
}

impl Progress {
    pub fn show(&mut self, line: impl FnOnce() -> String) {
        if self.last_shown.elapsed() >= Duration::from_secs(1) {
            self.last_shown = Instant::now();
            eprintln!("{}", line());
        }
    }
}

/// Lines in which the cells of each column begin at the same place.
pub fn columns<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let rows = Vec::from_iter([headings.map(String::from)].into_iter().chain(rows));
    let widths: [usize; N] = std::array::from_fn(|at| {
        rows.iter().map(|row| row[at].chars().count().min(100)).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub fn complain(error: &anyhow::Error) {
    eprintln!("paddock: {}", inert(&format!("{error:#}")));
}

/// The text with its control characters, other than tabs, spelled out.
fn inert(text: &str) -> String {
    let spell =
        |c: char| if c.is_control() && c != '\t' { c.escape_debug().to_string() } else { c.into() };
    text.chars().map(spell).collect()
}

pub fn timestamp(unix_millis: i64) -> impl std::fmt::Display {
    /// The end of the year 9999, after which there is no such format.
    const LATEST: i64 = 253_402_300_799_999;
    let since_epoch = std::time::Duration::from_millis(unix_millis.clamp(0, LATEST) as u64);
    humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + since_epoch)
}
