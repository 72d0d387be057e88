//! Everything that reaches the terminal. Results go to stdout; notes and progress go to stderr.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use comfy_table::presets::NOTHING;
use jiff::Timestamp;
use rules::{
    duration::{Human, between, whole_seconds},
    text::printable,
};
use serde::Serialize;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const HEADING: Style = Style::new().bold();

/// How many rows or names stand for a long list, unless the output is wide.
const SAMPLE: usize = 10;

/// What a command has found. Its text has been through [`clean`] already.
pub trait Report: Serialize {
    fn write(&self, page: &mut Page);
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Wide,
    Json,
    Yaml,
}

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// Output format; wide cuts no list short
    #[arg(id = "output", long = "output", short = 'o', value_name = "FORMAT")]
    pub format: Option<Format>,
}

impl Output {
    pub fn is_text(self) -> bool {
        matches!(self.format, None | Some(Format::Wide))
    }

    pub fn render(self, report: &impl Report) -> Result<String> {
        Ok(match self.format {
            Some(Format::Json) => serde_json::to_string_pretty(report)? + "\n",
            Some(Format::Yaml) => serde_saphyr::to_string(report)?,
            None | Some(Format::Wide) => {
                let mut page = Page { text: String::new(), wide: self.format.is_some() };
                report.write(&mut page);
                page.text
            }
        })
    }

    pub fn show(self, report: &impl Report) -> Result<()> {
        print(&self.render(report)?).map(drop)
    }
}

#[derive(PartialEq, Eq)]
pub enum Pipe {
    Open,
    Closed,
}

/// A reader that has left, as `head` does, is no error. Colour is dropped unless stdout is a terminal.
pub fn print(text: &str) -> Result<Pipe> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Pipe::Closed),
        written => written.map(|()| Pipe::Open).context("cannot write the output"),
    }
}

pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", clean(text));
}

/// Text from Nodes, rules and files is untrusted, so it is made safe for a terminal.
pub fn clean(text: impl Display) -> String {
    printable(&text.to_string(), 2048)
}

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn age(since: Timestamp) -> Human {
    Human(between(whole_seconds(since), whole_seconds(Timestamp::now())))
}

pub fn time_left(until: Timestamp) -> Human {
    Human(between(whole_seconds(Timestamp::now()), whole_seconds(until)))
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// The first few of `names`, and how many follow.
pub fn some_of(names: &[String]) -> String {
    match names.split_at_checked(SAMPLE) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// A report as text.
pub struct Page {
    text: String,
    pub wide: bool,
}

impl Page {
    pub fn line(&mut self, text: impl Display) {
        self.text.push_str(&format!("{text}\n"));
    }

    /// A line with a gap above it.
    pub fn paragraph(&mut self, text: impl Display) {
        self.line(format!("{}{text}", if self.text.is_empty() { "" } else { "\n" }));
    }

    pub fn names(&self, names: &[String]) -> String {
        if self.wide { names.join(", ") } else { some_of(names) }
    }

    /// Columns three spaces apart, as kubectl sets them.
    pub fn table(&mut self, indent: &str, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING).set_header(header).add_rows(rows);
        for column in table.column_iter_mut() {
            column.set_padding((0, 3));
        }
        for line in table.lines() {
            self.line(format!("{indent}{}", line.trim_end()));
        }
    }

    /// A table under a heading, cut short unless the page is wide. No rows, no heading.
    pub fn section(&mut self, heading: &str, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let mut rows: Vec<_> = rows.into_iter().collect();
        if rows.is_empty() {
            return;
        }
        let cut = rows.split_off(if self.wide { rows.len() } else { rows.len().min(SAMPLE) });
        self.paragraph(paint(HEADING, heading));
        self.table("  ", header, rows);
        if !cut.is_empty() {
            self.line(format!("  and {} more (-o wide shows all)", cut.len()));
        }
    }
}

/// Says how far long work has come: on one line of a terminal, or now and then in a log. Quick work says nothing.
pub struct Progress {
    what: String,
    total: Option<usize>,
    done: usize,
    next: Instant,
    drawn: bool,
}

impl Progress {
    const ERASE_LINE: &str = "\r\x1b[K";

    pub fn new(what: impl Into<String>, total: Option<usize>) -> Self {
        Self { what: what.into(), total, done: 0, next: Instant::now() + Self::pause(), drawn: false }
    }

    fn pause() -> Duration {
        Duration::from_millis(if io::stderr().is_terminal() { 250 } else { 5000 })
    }

    pub fn advance(&mut self, by: usize) {
        self.done += by;
        if Instant::now() < self.next {
            return;
        }
        self.next = Instant::now() + Self::pause();
        let total = self.total.map(|total| format!(" of {total}")).unwrap_or_default();
        let line = format!("{}: {}{total}", self.what, self.done);
        if io::stderr().is_terminal() {
            self.drawn = write!(io::stderr(), "{}{line}", Self::ERASE_LINE).is_ok();
        } else {
            note(line);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn {
            let _ = write!(io::stderr(), "{}", Self::ERASE_LINE);
        }
    }
}
