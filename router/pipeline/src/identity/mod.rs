//! Who is calling, and what they may do.

mod directory;
mod jwt;
mod rate_limit;
mod stored;

use std::sync::{Arc, LazyLock};

pub use directory::{Directory, certificate_names};
pub use rate_limit::RateLimiters;
use serde_json::{Map, Value};
use skillway_callstore::Owner;
use skillway_contracts::SkillId;
use skillway_contracts::json::{digest, sha256};
use skillway_contracts::model::Effect;
pub(crate) use stored::StoredCaller;

use crate::config::{CallerConfig, Pattern, RateLimit};
use crate::outcome::{Code, Failure};

pub const ANONYMOUS: &str = "anonymous";
const MAX_NAME_BYTES: usize = 128;

#[derive(Debug, Default)]
pub struct Caller {
    pub name: String,
    pub team: String,
    /// A skill must match every one of these lists.
    skills: Vec<Vec<Pattern>>,
    pub scopes: Vec<String>,
    pub read_only: bool,
    pub admin: bool,
    pub inject: Map<String, Value>,
    pub rate_limit: Option<RateLimit>,
    /// Differs between any two callers who could be given different answers.
    pub fingerprint: String,
    /// A digest of its hidden values, which tells apart owners who share a name. Empty if it has none.
    pub owner: String,
}

impl Caller {
    fn from_config(config: &CallerConfig) -> Arc<Self> {
        Self {
            name: config.name.clone(),
            team: config.team.clone().unwrap_or_default(),
            skills: vec![config.skills.clone()],
            scopes: config.scopes.clone(),
            read_only: config.read_only,
            admin: config.admin,
            inject: config.inject.clone(),
            rate_limit: config.rate_limit,
            ..Self::default()
        }
        .sealed()
    }

    fn sealed(self) -> Arc<Self> {
        let rights =
            format!("{:?}", (&self.name, &self.skills, &self.scopes, self.read_only, &self.inject));
        let team = if self.team.is_empty() { self.name.clone() } else { self.team.clone() };
        let hidden = Value::from(self.inject.clone()).to_string();
        let owner = if self.inject.is_empty() {
            String::new()
        } else {
            digest(hidden.as_bytes()).unwrap_or_else(|_| sha256(&[hidden.as_bytes()]))
        };
        Arc::new(Self { fingerprint: sha256(&[rights.as_bytes()]), team, owner, ..self })
    }

    pub fn anonymous(admin: bool) -> Arc<Self> {
        static BOTH: LazyLock<[Arc<Caller>; 2]> = LazyLock::new(|| {
            [false, true]
                .map(|admin| Caller { name: ANONYMOUS.into(), admin, ..Caller::default() }.sealed())
        });
        BOTH[usize::from(admin)].clone()
    }

    pub fn is_anonymous(&self) -> bool {
        self.name == ANONYMOUS
    }

    pub(crate) fn as_owner(&self) -> Owner {
        Owner {
            caller: (!self.is_anonymous()).then(|| self.name.clone()),
            digest: self.owner.clone(),
        }
    }

    pub fn may_name(&self, skill: &SkillId) -> bool {
        self.skills.iter().all(|patterns| Pattern::any_matches(patterns, skill))
    }

    /// Judges what one version needs. The message says what is lacking.
    pub(crate) fn meets<'a>(
        &self,
        effect: Effect,
        mut scopes: impl Iterator<Item = &'a String>,
        injected: &[String],
    ) -> Result<(), String> {
        if self.read_only && effect != Effect::Read {
            Err(format!("is not a read, and {} may only read", self.name))
        } else if let Some(scope) = scopes.find(|scope| !self.scopes.contains(scope)) {
            Err(format!("needs the scope {scope}, which {} lacks", self.name))
        } else if let Some(hidden) = injected.iter().find(|name| !self.inject.contains_key(*name)) {
            Err(format!("needs {hidden} from the caller's identity, and {} has none", self.name))
        } else {
            Ok(())
        }
    }

    pub fn denied(&self, what: impl std::fmt::Display) -> Failure {
        Failure::new(Code::PermissionDenied, format!("{} may not {what}", self.name))
    }
}

/// Names go into logs, metadata and registry keys.
pub fn is_a_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.contains(char::is_control)
        && name != ANONYMOUS
}
