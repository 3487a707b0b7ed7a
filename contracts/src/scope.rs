//! The data that paths and expressions read, and the places in it that they name.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::json;

/// Each takes far more memory than its text.
const MAX_VALUES: usize = 2_000_000;

/// An object with members such as `input` and `steps`, and who is calling.
pub struct Scope<'a> {
    pub(crate) data: Arc<Value>,
    /// The same data, in which long integers still have their digits.
    pub(crate) text: &'a RawValue,
    pub(crate) caller: &'a str,
    pub(crate) user: Option<&'a str>,
}

impl<'a> Scope<'a> {
    /// Reads `data`, which is JSON.
    pub fn new(data: &'a [u8], caller: &'a str) -> Result<Self, serde_json::Error> {
        Ok(Self {
            data: json::parse_within(data, MAX_VALUES)?.into(),
            text: serde_json::from_slice(data)?,
            caller,
            user: None,
        })
    }

    /// Says whom the caller acts for.
    pub fn for_user(self, user: Option<&'a str>) -> Self {
        Self { user, ..self }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Segment {
    Name(String),
    Index(usize),
}

/// A place in a [`Scope`], as far as it is known before any data is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reference {
    pub(crate) root: String,
    pub(crate) segments: Vec<Segment>,
}

impl Reference {
    /// The plain names and indices that a JSONPath begins with. `None` if the first is no name.
    pub(crate) fn of_path(path: &str) -> Option<Self> {
        let mut rest = path.strip_prefix('$')?;
        let mut segments = Vec::new();
        while let Some((segment, after)) = first_segment(rest) {
            segments.push(segment);
            rest = after;
        }
        let (Segment::Name(root), segments) = segments.split_first()? else { return None };
        Some(Self { root: root.clone(), segments: segments.into() })
    }

    /// The name that follows the root, such as a step's id.
    pub(crate) fn member(&self) -> Option<&str> {
        match self.segments.first()? {
            Segment::Name(name) => Some(name),
            Segment::Index(_) => None,
        }
    }

    pub(crate) fn find<'a>(&self, data: &'a Value) -> Option<&'a Value> {
        self.segments.iter().try_fold(data.get(&self.root)?, |value, segment| match segment {
            Segment::Name(name) => value.get(name),
            Segment::Index(index) => value.get(index),
        })
    }
}

fn first_segment(text: &str) -> Option<(Segment, &str)> {
    if let Some(text) = text.strip_prefix('.') {
        let (name, rest) = text.split_at(text.find(['.', '[', ' ']).unwrap_or(text.len()));
        return (!["", "*"].contains(&name)).then(|| (Segment::Name(name.into()), rest));
    }
    let (selector, rest) = text.strip_prefix('[')?.split_once(']')?;
    let is_plain = |name: &&str| !name.contains(['\'', '"', '\\']);
    let quoted = ['\'', '"']
        .into_iter()
        .find_map(|quote| selector.strip_prefix(quote)?.strip_suffix(quote).filter(is_plain));
    let segment = match quoted {
        Some(name) => Segment::Name(name.into()),
        // Every item has the same schema, so the first stands for all.
        None if selector == "*" => Segment::Index(0),
        None => Segment::Index(selector.parse().ok()?),
    };
    Some((segment, rest))
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.root)?;
        self.segments.iter().try_for_each(|segment| match segment {
            Segment::Name(name) => write!(f, ".{name}"),
            Segment::Index(index) => write!(f, "[{index}]"),
        })
    }
}
