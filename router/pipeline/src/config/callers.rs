//! Who may call, as the file says.

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use skillway_contracts::{Expression, Scope};

use super::Pattern;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallerConfig {
    pub name: String,
    pub team: Option<String>,
    pub key_env: Option<String>,
    pub key_sha256: Option<String>,
    /// A DNS name or URI in a client certificate, or the common name of one that has neither.
    pub certificate: Option<String>,
    #[serde(default = "Pattern::all")]
    pub skills: Vec<Pattern>,
    #[serde(default)]
    pub scopes: Vec<String>,
    #[serde(default)]
    pub read_only: bool,
    #[serde(default)]
    pub admin: bool,
    #[serde(default)]
    pub inject: Map<String, Value>,
    #[serde(default)]
    pub inject_from: InjectFrom,
    /// It may name a user in `X-Skill-User`.
    #[serde(default)]
    pub acts_for_users: bool,
    pub rate_limit: Option<RateLimit>,
}

/// A source of JWTs.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IssuerConfig {
    /// Its callers are named `NAME/SUBJECT`, so that no token can pass for another source's caller.
    pub name: String,
    pub issuer: String,
    pub audience: String,
    pub jwks_url: Option<String>,
    pub jwks_file: Option<PathBuf>,
    /// The most that a token may name.
    #[serde(default = "Pattern::all")]
    pub skills: Vec<Pattern>,
    #[serde(default)]
    pub claims: Claims,
    /// A token's subject is the user, and its client the caller.
    #[serde(default)]
    pub users: bool,
    #[serde(default)]
    pub inject_from: InjectFrom,
    /// What MCP clients are told to ask for. By default, the scopes that skills need.
    pub scopes: Option<Vec<String>>,
    pub rate_limit: Option<RateLimit>,
}

/// Hidden arguments, each with an expression over `user` and `claims`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "IndexMap<String, String>")]
pub struct InjectFrom(Arc<[(String, Expression)]>);

impl TryFrom<IndexMap<String, String>> for InjectFrom {
    type Error = String;

    fn try_from(sources: IndexMap<String, String>) -> Result<Self, String> {
        let compile = |(name, source): (String, String)| {
            let expression = Expression::new(&source)?;
            if let Some(other) = expression.roots().into_iter().find(|root| root != "claims") {
                return Err(format!(
                    "{name} reads {other}, but there are only user, caller and claims here"
                ));
            }
            Ok((name, expression))
        };
        sources.into_iter().map(compile).collect::<Result<_, _>>().map(Self)
    }
}

impl InjectFrom {
    /// An argument whose expression gives nothing is left without a value, so that the skills which need
    /// it refuse the caller.
    pub(crate) fn fill(
        &self,
        hidden: &mut Map<String, Value>,
        caller: &str,
        user: Option<&str>,
        claims: &Value,
    ) {
        if self.0.is_empty() {
            return;
        }
        let data = json!({"claims": claims}).to_string();
        let scope = Scope::new(data.as_bytes(), caller).ok().map(|scope| scope.for_user(user));
        for (name, expression) in self.0.iter() {
            let value = scope.as_ref().and_then(|scope| expression.evaluate(scope).ok());
            match value.filter(|value| !value.is_null()) {
                Some(value) => hidden.insert(name.clone(), value),
                None => hidden.shift_remove(name),
            };
        }
    }
}

/// The claim that holds each of a caller's fields, if it is not the usual one. `admin` and `inject` have no
/// usual one, since an issuer may mean something else by them, or let its users set them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claims {
    pub name: Option<String>,
    pub team: Option<String>,
    pub skills: Option<String>,
    pub scopes: Option<String>,
    pub read_only: Option<String>,
    pub admin: Option<String>,
    pub inject: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "Value")]
pub struct RateLimit {
    /// The time between calls.
    pub period_ns: u64,
    pub burst: u32,
    /// On a skill: each caller has this much, and not all of them together.
    pub per_caller: bool,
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
