//! Prints results, as text or as JSON.
//!
//! Names and data come from other users of the cluster, and could hold escape sequences that a
//! terminal would obey. So control characters are always escaped, except in data that goes to a
//! pipe or a file.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

const SHOW_PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// A longer cell pushes the rest of its row out of line, instead of widening the whole column.
const MAX_COLUMN_WIDTH: usize = 100;

/// Writes a command's result to standard output, in the format that the user asked for.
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
            for line in lines {
                writeln!(out, "{}", escape_controls(&line))?;
            }
        }
        out.flush()
    }

    /// Prints as [`Printer::print`] does, for a command whose exit code matters even if nobody
    /// reads its output.
    pub fn print_ignoring_broken_pipe(
        self,
        value: Value,
        lines: impl IntoIterator<Item = String>,
    ) -> io::Result<()> {
        match self.print(value, lines) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    }

    /// Prints a znode's data: as text on a terminal, and byte for byte into a pipe or a file. In
    /// JSON, the data is added to `fields`.
    pub fn print_data(self, data: &[u8], mut fields: Value) -> io::Result<()> {
        if !self.json && !io::stdout().is_terminal() {
            let mut out = io::stdout().lock();
            out.write_all(data)?;
            return out.flush();
        }
        match str::from_utf8(data) {
            Ok(text) => fields["data"] = json!(text),
            Err(_) => fields["data_base64"] = json!(BASE64_STANDARD.encode(data)),
        }
        self.print(fields, String::from_utf8_lossy(data).lines().map(String::from))
    }
}

/// Reports the progress of long work on standard error. Work that ends quickly prints nothing.
pub struct Progress {
    last_shown: Instant,
}

impl Default for Progress {
    fn default() -> Self {
        Self { last_shown: Instant::now() }
    }
}

impl Progress {
    /// Prints a line, unless the last one was printed only a moment ago.
    pub fn show(&mut self, line: impl FnOnce() -> String) {
        if self.last_shown.elapsed() >= SHOW_PROGRESS_EVERY {
            self.last_shown = Instant::now();
            eprintln!("{}", line());
        }
    }
}

/// Lays out a table as lines of text, with its columns aligned.
pub fn columns<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let rows = Vec::from_iter([headings.map(String::from)].into_iter().chain(rows));
    let widths: [usize; N] = std::array::from_fn(|at| {
        rows.iter().map(|row| row[at].chars().count().min(MAX_COLUMN_WIDTH)).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Prints an error and its causes on standard error.
pub fn print_error(error: &anyhow::Error) {
    let mut text = error.to_string();
    // The libraries' messages already include their sources'.
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    eprintln!("paddock: {}", escape_controls(&text));
}

/// Replaces each control character, other than a tab, with an escape such as `\n`.
fn escape_controls(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() && c != '\t' { c.escape_debug().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

/// Formats a time as RFC 3339.
pub fn timestamp(unix_millis: i64) -> impl std::fmt::Display {
    /// The end of the year 9999, which is the latest time that RFC 3339 can express.
    const LATEST: i64 = 253_402_300_799_999;
    let since_epoch = Duration::from_millis(unix_millis.clamp(0, LATEST) as u64);
    humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + since_epoch)
}
