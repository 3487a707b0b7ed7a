//! Reads call logs, and finds what their failures have in common. Nothing here holds a whole log.

mod cause;
mod clusters;
mod miner;
mod pattern;

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;

pub use cause::Cause;
pub use clusters::Cluster;
pub use miner::{Mined, Miner};

/// Several times the longest line that a router writes.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// The parts of a line that tools use. Others are in [`Line::text`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "the manual describes the format")]
#[non_exhaustive]
pub struct Line {
    pub format: u32,
    pub time: jiff::Timestamp,
    pub call_id: String,
    pub caller: String,
    pub owner: String,
    pub user: Option<String>,
    pub session: Option<String>,
    pub intent: Option<String>,
    pub skill: String,
    pub version: Option<String>,
    pub requested_version: Option<String>,
    pub raw_arguments: String,
    pub arguments_bytes: usize,
    /// Whether the arguments passed their check, and were short enough to be logged whole.
    #[serde(rename = "arguments", deserialize_with = "is_not_null")]
    pub was_checked: bool,
    pub ok: bool,
    pub path: Option<String>,
    pub reason: String,
    pub error: Option<String>,
    pub detail: Option<String>,
    pub feedback: Option<Feedback>,
    pub(crate) attempts: Vec<Attempt>,
    pub(crate) overloaded: bool,
    pub(crate) cut_short: bool,
    /// The line as it was written.
    #[serde(skip)]
    pub text: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Attempt {
    counted: bool,
}

fn is_not_null<'de, D: serde::Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    Ok(Option::<serde::de::IgnoredAny>::deserialize(from)?.is_some())
}

/// What a caller said about a call or a session.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "the manual describes the format")]
#[non_exhaustive]
pub struct Feedback {
    pub call_id: Option<String>,
    pub skill: Option<String>,
    pub right_skill: Option<bool>,
}

impl Line {
    /// `None` for what is not a line of a format that this release reads.
    pub fn parse(text: String) -> Option<Self> {
        let line: Self = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
        (line.format == 1).then_some(Self { text, ..line })
    }

    /// Whether its arguments were valid, and are here as they were sent.
    pub fn is_replayable(&self) -> bool {
        self.was_checked && !self.raw_arguments.contains("[redacted]")
    }
}

/// The lines of a log in order, with `None` for each that cannot be read.
pub fn lines(mut log: impl BufRead) -> impl Iterator<Item = io::Result<Option<Line>>> {
    let mut next = move || {
        let mut bytes = Vec::new();
        while bytes.trim_ascii().is_empty() {
            bytes.clear();
            match (&mut log).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? as u64 {
                0 => return Ok(None),
                MAX_LINE_BYTES if !bytes.ends_with(b"\n") => {
                    return log.skip_until(b'\n').map(|_| Some(None));
                }
                _ => {}
            }
        }
        Ok(Some(String::from_utf8(bytes).ok().and_then(Line::parse)))
    };
    std::iter::from_fn(move || next().transpose())
}

/// `FILE` for 0, and then `FILE.1` and so on, each older than the last.
pub fn numbered(path: &Path, age: u64) -> PathBuf {
    if age == 0 { path.into() } else { path.with_added_extension(age.to_string()) }
}

/// A log and the files that it was rotated to, newest first.
pub fn files(path: &Path) -> impl Iterator<Item = PathBuf> {
    (0..).map(move |age| numbered(path, age)).take_while(|path| path.is_file())
}

/// The lines that hold `needle`, among the last `max_bytes` of a router's own log.
pub fn newest_first<'a>(
    path: &'a Path,
    max_bytes: u64,
    needle: &'a str,
) -> impl Iterator<Item = Line> + 'a {
    let backwards = files(path).filter_map(|path| File::open(path).ok()).flat_map(|file| {
        rev_lines::RawRevLines::with_capacity(64 << 10, file).map_while(Result::ok)
    });
    let mut read = 0;
    let is_within = move |bytes: &Vec<u8>| {
        read += bytes.len() as u64;
        read <= max_bytes
    };
    backwards
        .take_while(is_within)
        .filter_map(|bytes| String::from_utf8(bytes).ok())
        .filter(move |text| text.contains(needle))
        .filter_map(Line::parse)
}
