//! Versions as contracts state them, and as callers ask for them.

use std::fmt;

use semver::{Version, VersionReq};

use crate::text::clip;

const MAX_BYTES: usize = 100;

/// Text that is no version or range.
#[derive(Debug, thiserror::Error)]
#[error("must be {expected}; got {got:?}")]
pub struct BadVersion {
    expected: &'static str,
    got: String,
}

fn bare(text: &str) -> &str {
    text.trim().trim_start_matches(['v', 'V'])
}

/// Reads a contract's version. The `v` is optional, and missing numbers are zeros.
pub fn parse_version(text: &str) -> Result<Version, BadVersion> {
    let whole = bare(text);
    let (numbers, rest) = whole.split_at(whole.find(['-', '+']).unwrap_or(whole.len()));
    let padding = ".0".repeat(2usize.saturating_sub(numbers.matches('.').count()));
    Version::parse(&format!("{numbers}{padding}{rest}"))
        .ok()
        .filter(|_| text.len() <= MAX_BYTES)
        .ok_or_else(|| BadVersion {
            expected: "a version such as 1.2.0",
            got: clip(text, 60).into(),
        })
}

/// Whether semver lets `candidate` stand in for `stable`: no older, and no breaking step.
pub fn is_compatible(stable: &Version, candidate: &Version) -> bool {
    let line = |v: &Version| (v.major, if v.major == 0 { v.minor } else { 0 });
    candidate >= stable
        && line(candidate) == line(stable)
        && (candidate.pre.is_empty() || !stable.pre.is_empty())
}

/// The versions that a caller will take, as in `X-Skill-Version`.
#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    /// `v1.2.3`.
    Exact(Version),
    /// A line (`v1`, `v1.2`) or a range (`^1.2`, `>=1, <3`).
    Range(VersionReq),
}

impl Selector {
    /// Reads a selector. Unlike in Cargo, a bare version is never a caret range.
    pub fn parse(text: &str) -> Result<Self, BadVersion> {
        let bad = || BadVersion {
            expected: "a version (v1.2.3), a line (v1, v1.2) or a range (^1.2; >=1, <3)",
            got: clip(text, 60).into(),
        };
        if text.len() > MAX_BYTES {
            return Err(bad());
        }
        if let Ok(exact) = Version::parse(bare(text)) {
            return Ok(Self::Exact(exact));
        }
        let comparator = |part: &str| {
            let part = part.trim();
            let (operator, version) =
                part.split_at(part.find(|c| !"<>=^~ ".contains(c)).unwrap_or(part.len()));
            let is_line = operator.is_empty() && !version.contains(['*', 'x', 'X']);
            format!("{}{}", if is_line { "=" } else { operator }, bare(version))
        };
        let comparators: Vec<String> = text.split(',').map(comparator).collect();
        VersionReq::parse(&comparators.join(", ")).map(Self::Range).map_err(|_| bad())
    }

    /// Whether `version` will do.
    pub fn matches(&self, version: &Version) -> bool {
        match self {
            Self::Exact(exact) => exact == version,
            Self::Range(range) => range.matches(version),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(exact) => exact.fmt(f),
            Self::Range(range) => range.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn v(text: &str) -> Version {
        parse_version(text).unwrap()
    }

    #[test]
    fn short_versions_are_padded() {
        assert_eq!(v("v1.2").to_string(), "1.2.0");
        assert_eq!(v("2-rc.1").to_string(), "2.0.0-rc.1");
        assert!(parse_version("1.2.3.4").is_err() && parse_version("").is_err());
    }

    #[test]
    fn selectors_take_exact_versions_lines_and_ranges() {
        let known = ["1.2.3", "1.2.9", "1.3.0", "2.0.0", "3.0.0"];
        let taken = |text: &str| {
            let selector = Selector::parse(text).unwrap();
            known.into_iter().filter(|known| selector.matches(&v(known))).collect::<Vec<_>>()
        };
        assert_eq!(taken("v1.2.3"), ["1.2.3"]);
        assert_eq!(taken("v1.2"), ["1.2.3", "1.2.9"]);
        assert_eq!(taken("1"), ["1.2.3", "1.2.9", "1.3.0"]);
        assert_eq!(taken("^v1.2.5"), ["1.2.9", "1.3.0"]);
        assert_eq!(taken(">=1.3, <3"), ["1.3.0", "2.0.0"]);
        assert!(Selector::parse("newest").is_err());
    }

    #[test]
    fn compatibility_stops_at_a_breaking_step() {
        assert!(is_compatible(&v("1.2"), &v("1.9")));
        for (stable, other) in [("1.2", "2"), ("1.2", "1.1"), ("0.1", "0.2"), ("1.2", "1.3-rc.1")] {
            assert!(!is_compatible(&v(stable), &v(other)), "{stable} {other}");
        }
    }
}
