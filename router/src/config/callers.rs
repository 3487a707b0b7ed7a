//! Who may call, as the file says.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Pattern;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CallerConfig {
    pub(crate) name: String,
    pub(crate) team: Option<String>,
    pub(crate) key_env: Option<String>,
    pub(crate) key_sha256: Option<String>,
    /// A DNS name or URI in a client certificate, or the common name of one that has neither.
    pub(crate) certificate: Option<String>,
    #[serde(default = "Pattern::all")]
    pub(crate) skills: Vec<Pattern>,
    #[serde(default)]
    pub(crate) scopes: Vec<String>,
    #[serde(default)]
    pub(crate) read_only: bool,
    #[serde(default)]
    pub(crate) admin: bool,
    #[serde(default)]
    pub(crate) inject: Map<String, Value>,
    pub(crate) rate_limit: Option<RateLimit>,
}

/// A source of JWTs.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct IssuerConfig {
    /// Its callers are named `NAME/SUBJECT`, so that no token can pass for another source's caller.
    pub(crate) name: String,
    pub(crate) issuer: String,
    pub(crate) audience: String,
    pub(crate) jwks_url: Option<String>,
    pub(crate) jwks_file: Option<PathBuf>,
    /// The most that a token may name.
    #[serde(default = "Pattern::all")]
    pub(crate) skills: Vec<Pattern>,
    #[serde(default)]
    pub(crate) claims: Claims,
    pub(crate) rate_limit: Option<RateLimit>,
}

/// The claim that holds each of a caller's fields, if it is not the usual one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Claims {
    pub(crate) name: Option<String>,
    pub(crate) team: Option<String>,
    pub(crate) skills: Option<String>,
    pub(crate) scopes: Option<String>,
    pub(crate) read_only: Option<String>,
    pub(crate) admin: Option<String>,
    pub(crate) inject: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct RateLimit {
    /// The time between calls.
    pub(crate) period_ns: u64,
    pub(crate) burst: u32,
    /// On a skill: each caller has this much, and not all of them together.
    pub(crate) per_caller: bool,
}

impl TryFrom<Value> for RateLimit {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct Written {
            per_second: Option<f64>,
            per_minute: Option<f64>,
            burst: Option<u32>,
            per_caller: bool,
        }
        const FORM: &str = "must be calls per second, or a table with per_second or per_minute, and perhaps burst and per_caller";
        let written = match value.as_f64() {
            Some(rate) => Written { per_second: Some(rate), ..Written::default() },
            None => serde_json::from_value(value).map_err(|_| FORM)?,
        };
        let (calls, seconds) = written
            .per_second
            .map(|rate| (rate, 1.0))
            .xor(written.per_minute.map(|rate| (rate, 60.0)))
            .ok_or(FORM)?;
        let burst = written.burst.unwrap_or(calls.ceil() as u32);
        let limit = Self {
            period_ns: (seconds * 1e9 / calls) as u64,
            burst,
            per_caller: written.per_caller,
        };
        let is_sound = (0.001..=1e6).contains(&calls)
            && (1..=1_000_000).contains(&burst)
            && limit.period_ns.checked_mul(2 * u64::from(burst)).is_some();
        is_sound
            .then_some(limit)
            .ok_or("the rate must be from 0.001 to 1000000, and the burst from 1 to 1000000")
    }
}
