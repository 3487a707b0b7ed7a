//! The router's TOML file.

mod callers;
mod overrides;
mod quotas;

use std::path::{Path, PathBuf};

pub use callers::{CallerConfig, InjectFrom, IssuerConfig, RateLimit};
use indexmap::IndexMap;
pub use overrides::{Overrides, ReleaseMode};
pub use quotas::QuotaConfig;
use schemars::JsonSchema;
use serde::Deserialize;
use skillway_contracts::SkillId;

/// What `--config` holds. The default is an empty file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Names, besides loopback's own, under which a proxy may pass requests on.
    #[serde(default)]
    pub allowed_hosts: Vec<String>,
    pub probe_timeout_ms: Option<Within<10, 60_000>>,
    /// The least has room for the largest contract.
    pub compiled_contracts_mb: Option<Within<8, 65_536>>,
    #[serde(default)]
    pub idempotency: Idempotency,
    #[serde(default)]
    skills: IndexMap<Pattern, Overrides>,
    #[serde(default)]
    pub quotas: IndexMap<quotas::QuotaName, QuotaConfig>,
    #[serde(default)]
    pub store: StoreConfig,
    #[serde(default)]
    pub history: HistoryConfig,
    pub embeddings: Option<EmbeddingsConfig>,
    #[serde(default)]
    pub callers: Vec<CallerConfig>,
    #[serde(default)]
    pub issuers: Vec<IssuerConfig>,
    /// The address by which clients know this router, where a proxy hides it.
    pub public_url: Option<String>,
    #[serde(default)]
    pub call_log: LogConfig,
    #[serde(default)]
    pub alerts: Vec<AlertConfig>,
    #[serde(skip)]
    pub is_for_development: bool,
    /// The file that it came from, and that file's text.
    #[serde(skip)]
    pub source: Option<(PathBuf, String)>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogConfig {
    pub max_mb: Option<Within<1, 1_000_000>>,
    pub keep: Option<Within<1, 1000>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, serde::Serialize)]
pub enum AlertKind {
    #[serde(rename = "skill.state")]
    SkillState,
    #[serde(rename = "skill.qos")]
    SkillQos,
    #[serde(rename = "approval.wanted")]
    ApprovalWanted,
}

/// A webhook that hears when a skill changes state or breaks its promises, or a call needs approval.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AlertConfig {
    pub url: Option<String>,
    pub url_env: Option<String>,
    pub secret_env: Option<String>,
    #[serde(default = "Pattern::all")]
    pub skills: Vec<Pattern>,
    /// By default, all.
    pub types: Option<Vec<AlertKind>>,
}

impl AlertConfig {
    pub fn wants(&self, kind: AlertKind, skill: &SkillId) -> bool {
        self.types.as_ref().is_none_or(|types| types.contains(&kind))
            && Pattern::any_matches(&self.skills, skill)
    }
    /// The address, and the secret to sign with.
    pub fn resolve(&self) -> Result<(reqwest::Url, Option<String>), String> {
        let url = match (&self.url, &self.url_env) {
            (Some(url), None) => url.clone(),
            (None, Some(name)) => variable("alerts.url_env", name)?,
            _ => return Err("each of alerts needs either url or url_env".into()),
        };
        let secret = self.secret_env.as_ref().map(|name| variable("alerts.secret_env", name));
        Ok((crate::webhook::address(&url)?, secret.transpose()?))
    }
}

/// The value of the variable that the setting `key` names.
pub fn variable(key: &str, name: &str) -> Result<String, String> {
    // A key that was put here by mistake must not be quoted.
    let is_a_name = name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    let shown = if is_a_name { name } else { "a variable" };
    let value = std::env::var(name).ok().map(|value| value.trim().to_owned());
    value
        .filter(|value| !value.is_empty())
        .ok_or_else(|| format!("{key} names {shown}, which is not set on the router"))
}

/// An OpenAI-compatible endpoint, for search by meaning.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmbeddingsConfig {
    pub url: String,
    pub model: String,
    pub key_env: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Idempotency {
    pub ttl_ms: Option<Within<1_000, { 30 * DAY_MS }>>,
    pub max_keys: Option<Within<1, 1_000_000_000>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoreConfig {
    pub max_connections: Option<Within<1, 1000>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HistoryConfig {
    pub keep_ms: Option<Within<1_000, { 3650 * DAY_MS }>>,
    pub untroubled_share: Option<Share>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Share(pub f64);

impl TryFrom<f64> for Share {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (0.0..=1.0).contains(&number).then_some(Self(number)).ok_or("must be from 0 to 1")
    }
}

const DAY_MS: u64 = 86_400_000;

/// A number whose range is checked while the file is read, so that the error has a line.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "u64")]
pub struct Within<const MIN: u64, const MAX: u64>(pub u64);

impl<const MIN: u64, const MAX: u64> TryFrom<u64> for Within<MIN, MAX> {
    type Error = String;

    fn try_from(number: u64) -> Result<Self, String> {
        (MIN..=MAX)
            .contains(&number)
            .then_some(Self(number))
            .ok_or_else(|| format!("must be from {MIN} to {MAX}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Factor(pub f64);

impl TryFrom<f64> for Factor {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (1.0..=100.0).contains(&number).then_some(Self(number)).ok_or("must be from 1 to 100")
    }
}

/// An id, an alias, or the start of an id followed by `*`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, serde::Serialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Pattern(String);

impl TryFrom<String> for Pattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim_end_matches('*').contains('*') {
            Err("a pattern may have * only at its end")
        } else {
            Ok(Self(text))
        }
    }
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn all() -> Vec<Self> {
        vec![Self("*".into())]
    }

    pub fn any_matches(patterns: &[Self], skill: &SkillId) -> bool {
        patterns.iter().any(|pattern| pattern.closeness(skill).is_some())
    }

    /// How closely it describes `skill`, if at all.
    pub fn closeness(&self, skill: &SkillId) -> Option<usize> {
        match self.0.strip_suffix('*') {
            Some(start) => skill.as_str().starts_with(start).then_some(start.len()),
            None => (self.0 == skill.as_str() || self.0 == skill.alias()).then_some(usize::MAX),
        }
    }
}

impl Config {
    /// Reads a file.
    pub fn from_file(path: &Path) -> Result<Self, String> {
        let text = skillway_contracts::text::read_file(path);
        text.and_then(|text| {
            Ok(Self { source: Some((path.into(), text.clone())), ..Self::parse(&text)? })
        })
        .map_err(|cause| format!("{}: {cause}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        // The error's own display quotes the line, which could hold a key.
        toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            // So does the message, where a value has the wrong type.
            let message = match error
                .message()
                .strip_prefix("invalid type: ")
                .and_then(|rest| rest.rsplit_once(", expected "))
            {
                Some((_, expected)) => format!("expected {expected}"),
                None => error.message().into(),
            };
            format!("line {}: {message}", before.matches('\n').count() + 1)
        })
    }

    /// Makes the highest live version stable, wherever the file does not say otherwise, and drops a flow
    /// once no worker offers it.
    pub fn following_new_versions(mut self) -> Self {
        self.is_for_development = true;
        self.skills
            .entry(Pattern("*".into()))
            .or_default()
            .release
            .get_or_insert(ReleaseMode::Follow);
        self
    }

    /// What it says of stored calls.
    pub fn store_options(&self) -> skillway_callstore::Options {
        let usual = skillway_callstore::Options::default();
        let millis = std::time::Duration::from_millis;
        skillway_callstore::Options {
            key_lifetime: self.idempotency.ttl_ms.map_or(usual.key_lifetime, |ms| millis(ms.0)),
            max_keys: self.idempotency.max_keys.map(|count| count.0),
            max_connections: self
                .store
                .max_connections
                .map_or(usual.max_connections, |count| count.0 as usize),
            history_lifetime: self
                .history
                .keep_ms
                .map_or(usual.history_lifetime, |ms| millis(ms.0)),
            ..usual
        }
    }

    /// The tables that set `idempotency` or `approval`.
    pub fn guarded_patterns(&self) -> impl Iterator<Item = (&Pattern, &Overrides)> {
        self.skills
            .iter()
            .filter(|(_, set)| !set.idempotency.is_empty() || !set.approval.is_empty())
    }

    /// A rename neither lifts what was set for the old id, nor loosens what is set for the new one.
    pub(crate) fn overrides_for_renamed(
        &self,
        skill: &SkillId,
        former_ids: &[SkillId],
    ) -> Overrides {
        let mut overrides = self.overrides_for(skill);
        for mut inherited in former_ids.iter().map(|id| self.overrides_for(id)) {
            overrides.disabled = overrides.disabled.max(inherited.disabled);
            if let Some(scopes) = inherited.scopes.take() {
                overrides.scopes.get_or_insert_default().extend(scopes);
            }
            overrides = overrides.or(&inherited);
        }
        overrides
    }

    /// For each setting, the value in the closest pattern that has one.
    pub(crate) fn overrides_for(&self, skill: &SkillId) -> Overrides {
        let mut matching: Vec<_> = self
            .skills
            .iter()
            .filter_map(|(pattern, set)| Some((pattern.closeness(skill)?, set)))
            .collect();
        matching.sort_by_key(|(closeness, _)| std::cmp::Reverse(*closeness));
        matching.into_iter().fold(Overrides::default(), |closer, (_, wider)| closer.or(wider))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_pattern_wins_each_setting() {
        let text = "\u{feff}[skills.weather_get]\r\ntimeout_ms = 1\r\n[skills.\"weather.*\"]\r\ntimeout_ms = 2\r\nrelease = \"strict\"\r\n";
        let config = Config::parse(text).unwrap().following_new_versions();
        let of = |id| config.overrides_for(&SkillId::parse(id).unwrap());
        assert_eq!(
            (of("weather.get").timeout_ms.unwrap().0, of("weather.get").release),
            (1, Some(ReleaseMode::Strict))
        );
        assert_eq!(of("order.get").release, Some(ReleaseMode::Follow));
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_with_its_line() {
        assert!(
            Config::parse("\n[[caller]]\nname = \"a\"")
                .unwrap_err()
                .starts_with("line 2: unknown field `caller`")
        );
        assert_eq!(
            Config::parse("[skills.a]\ntimeout_ms = 0").unwrap_err(),
            "line 2: must be from 1 to 86400000"
        );
    }
}
