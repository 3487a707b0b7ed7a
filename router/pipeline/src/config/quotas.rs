//! `[quotas.NAME]`.

use std::time::Duration;

use serde::Deserialize;

use super::{Pattern, Within};

const USUAL_MAX_WAIT_MS: u64 = 1000;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QuotaConfig {
    pub skills: Vec<Pattern>,
    per_second: Rate,
    max_wait_ms: Option<Within<0, 60_000>>,
}

impl QuotaConfig {
    pub(crate) fn per_second(&self) -> f64 {
        self.per_second.0
    }

    pub(crate) fn max_wait(&self) -> Duration {
        Duration::from_millis(self.max_wait_ms.map_or(USUAL_MAX_WAIT_MS, |ms| ms.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
struct Rate(f64);

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (0.001..=1e6)
            .contains(&number)
            .then_some(Self(number))
            .ok_or("must be from 0.001 to 1000000")
    }
}

/// It goes into a metric's label as it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct QuotaName(pub(crate) String);

impl TryFrom<String> for QuotaName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        if is_plain && (1..=64).contains(&name.len()) {
            Ok(Self(name))
        } else {
            Err("a quota's name must be 1 to 64 bytes of letters, digits, _, - and .")
        }
    }
}
