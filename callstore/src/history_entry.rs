//! What goes into the history, and how it is asked for.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;

/// One line, with what it can be found by.
#[derive(Clone, Default)]
pub struct Entry {
    pub time: Timestamp,
    pub call_id: String,
    pub caller: String,
    /// A digest of the caller's hidden values. Empty if it has none.
    pub owner: String,
    pub session: Option<String>,
    pub user: Option<String>,
    pub skill: String,
    pub is_troubled: bool,
    pub is_feedback: bool,
    /// Redacted JSON.
    pub line: String,
}

/// Whether a call was anything but answered by one healthy attempt. One that is pending has not ended.
pub fn is_troubled(has_healthy_answer: bool, error: Option<&str>, attempts: usize) -> bool {
    error != Some("call_pending") && (!has_healthy_answer || attempts > 1)
}

#[derive(Clone, Default)]
pub struct Filter {
    pub call_id: Option<String>,
    pub caller: Option<String>,
    pub owner: Option<String>,
    pub session: Option<String>,
    pub user: Option<String>,
    /// Any of these.
    pub skills: Option<Vec<String>>,
    pub since: Option<Timestamp>,
    pub only_troubled: bool,
    pub with_feedback: bool,
    /// Only what comes after this line, which is to say is older.
    pub after: Option<Cursor>,
}

/// A line's place in the history.
#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    pub micros: i64,
    pub call_id: String,
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}", self.micros, self.call_id)
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (micros, call_id) = text.split_once('.').ok_or(())?;
        let time = Timestamp::from_microsecond(micros.parse().map_err(drop)?).map_err(drop)?;
        Ok(Self { micros: time.as_microsecond().max(0), call_id: call_id.into() })
    }
}
