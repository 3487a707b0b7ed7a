//! The router's TOML file.

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use skillway_contracts::SkillId;

use crate::Error;

/// What `--config` holds. The default is an empty file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Names, besides loopback's own, under which a proxy may pass requests on.
    #[serde(default)]
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) probe_timeout_ms: Option<Within<10, 60_000>>,
    #[serde(default)]
    pub(crate) idempotency: Idempotency,
    #[serde(default)]
    skills: IndexMap<Pattern, Overrides>,
    pub(crate) embeddings: Option<EmbeddingsConfig>,
    #[serde(skip)]
    pub(crate) is_for_development: bool,
}

/// An OpenAI-compatible endpoint, for search by meaning.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct EmbeddingsConfig {
    pub(crate) url: String,
    pub(crate) model: String,
    pub(crate) key_env: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Idempotency {
    pub(crate) ttl_ms: Option<Within<1_000, { 30 * DAY_MS }>>,
    pub(crate) max_keys: Option<Within<1, 10_000_000>>,
}

const DAY_MS: u64 = 86_400_000;

/// A number whose range is checked while the file is read, so that the error has a line.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "u64")]
pub(crate) struct Within<const MIN: u64, const MAX: u64>(pub(crate) u64);

impl<const MIN: u64, const MAX: u64> TryFrom<u64> for Within<MIN, MAX> {
    type Error = String;

    fn try_from(number: u64) -> Result<Self, String> {
        (MIN..=MAX)
            .contains(&number)
            .then_some(Self(number))
            .ok_or_else(|| format!("must be from {MIN} to {MAX}"))
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Factor(pub(crate) f64);

impl TryFrom<f64> for Factor {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (1.0..=100.0).contains(&number).then_some(Self(number)).ok_or("must be from 1 to 100")
    }
}

/// An id, an alias, or the start of an id followed by `*`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(String);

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
    /// How closely it describes `skill`, if at all.
    fn closeness(&self, skill: &SkillId) -> Option<usize> {
        match self.0.strip_suffix('*') {
            Some(start) => skill.as_str().starts_with(start).then_some(start.len()),
            None => (self.0 == skill.as_str() || self.0 == skill.alias()).then_some(usize::MAX),
        }
    }
}

/// Which version is stable when no rollout says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReleaseMode {
    /// A compatible version stands in while stable has no instance.
    #[default]
    Compatible,
    Strict,
    Follow,
}

/// An operator's settings for some skills. They win over contracts.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Overrides {
    pub(crate) timeout_ms: Option<Within<1, DAY_MS>>,
    pub(crate) release: Option<ReleaseMode>,
    pub(crate) max_concurrency: Option<Within<1, 1_000_000>>,
    pub(crate) max_concurrency_per_instance: Option<Within<1, 1_000_000>>,
    #[serde(default)]
    pub(crate) retry_policy: RetryOverrides,
    #[serde(default)]
    pub(crate) breaker: BreakerOverrides,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RetryOverrides {
    pub(crate) max_attempts: Option<Within<1, 20>>,
    pub(crate) backoff_factor: Option<Factor>,
    pub(crate) attempt_timeout_ms: Option<Within<1, DAY_MS>>,
    pub(crate) hedge: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BreakerOverrides {
    pub(crate) consecutive_faults: Option<Within<1, 1_000_000>>,
    pub(crate) open_ms: Option<Within<1, DAY_MS>>,
    pub(crate) max_open_ms: Option<Within<1, DAY_MS>>,
}

impl Overrides {
    /// These settings, with gaps filled from `wider`.
    fn or(self, wider: &Self) -> Self {
        let (retry, breaker) = (self.retry_policy, self.breaker);
        Self {
            timeout_ms: self.timeout_ms.or(wider.timeout_ms),
            release: self.release.or(wider.release),
            max_concurrency: self.max_concurrency.or(wider.max_concurrency),
            max_concurrency_per_instance: self
                .max_concurrency_per_instance
                .or(wider.max_concurrency_per_instance),
            retry_policy: RetryOverrides {
                max_attempts: retry.max_attempts.or(wider.retry_policy.max_attempts),
                backoff_factor: retry.backoff_factor.or(wider.retry_policy.backoff_factor),
                attempt_timeout_ms: retry
                    .attempt_timeout_ms
                    .or(wider.retry_policy.attempt_timeout_ms),
                hedge: retry.hedge.or(wider.retry_policy.hedge),
            },
            breaker: BreakerOverrides {
                consecutive_faults: breaker.consecutive_faults.or(wider.breaker.consecutive_faults),
                open_ms: breaker.open_ms.or(wider.breaker.open_ms),
                max_open_ms: breaker.max_open_ms.or(wider.breaker.max_open_ms),
            },
        }
    }
}

impl Config {
    /// Reads a file.
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
        text.and_then(|text| Self::parse(&text))
            .map_err(|cause| Error::Setup(format!("{}: {cause}", path.display())))
    }

    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        // The error's own display quotes the line, which could hold a key.
        toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            format!("line {}: {}", before.matches('\n').count() + 1, error.message())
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
            Config::parse("\n[[callers]]\nname = \"a\"")
                .unwrap_err()
                .starts_with("line 2: unknown field `callers`")
        );
        assert_eq!(
            Config::parse("[skills.a]\ntimeout_ms = 0").unwrap_err(),
            "line 2: must be from 1 to 86400000"
        );
    }
}
