//! Who is calling, and what they may do.

mod directory;
mod jwt;
mod rate_limit;
mod stored;

use std::sync::{Arc, LazyLock, OnceLock};

pub use directory::{Directory, certificate_names};
pub use rate_limit::RateLimiters;
use serde_json::{Map, Value};
use skillway_callstore::Owner;
use skillway_contracts::json::{digest, sha256};
use skillway_contracts::model::Effect;
use skillway_contracts::{Scope, SkillId};
pub(crate) use stored::StoredCaller;

use crate::config::{CallerConfig, InjectFrom, Pattern, RateLimit};
use crate::outcome::{Code, Failure};

pub const ANONYMOUS: &str = "anonymous";
const MAX_NAME_BYTES: usize = 128;
const MAX_USER_BYTES: usize = 256;
const USER_HEADER: http::HeaderName = http::HeaderName::from_static("x-skill-user");

#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub name: String,
    /// Whom it acts for.
    pub user: Option<String>,
    pub acts_for_users: bool,
    inject_from: InjectFrom,
    for_any_user: OnceLock<Option<Arc<Caller>>>,
    /// The router itself, which no scope holds back.
    is_router: bool,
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
    /// A digest of its user and hidden values, which tells apart owners who share a name. Empty with neither.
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
            inject_from: config.inject_from.clone(),
            acts_for_users: config.acts_for_users,
            rate_limit: config.rate_limit,
            ..Self::default()
        }
        .with_user(None, &Value::Object(Map::new()))
    }

    fn with_user(mut self, user: Option<String>, claims: &Value) -> Arc<Self> {
        self.inject_from.fill(&mut self.inject, &self.name, user.as_deref(), claims);
        Self { user, ..self }.sealed()
    }

    /// The same caller, acting for the user that it has named.
    pub fn for_user(&self, user: &[u8]) -> Result<Arc<Self>, Failure> {
        let user = str::from_utf8(user).ok().filter(|user| is_a_user(user));
        if !self.acts_for_users {
            let hint = "Leave out X-Skill-User, or have acts_for_users set for this caller.";
            return Err(self.denied("name a user").hint(hint));
        }
        let Some(user) =
            user.filter(|user| self.user.as_deref().is_none_or(|named| named == *user))
        else {
            let detail = format!(
                "X-Skill-User must name one user, in 1 to {MAX_USER_BYTES} bytes of UTF-8 with no space at either end"
            );
            return Err(Failure::new(Code::InvalidParameters, detail)
                .hint("Correct that header and call again."));
        };
        Ok(self.clone().with_user(Some(user.into()), &Value::Object(Map::new())))
    }

    /// What its rights would be if it named a user. An agent lists its tools once, for all of them.
    pub(crate) fn as_if_for_a_user(&self) -> &Self {
        if !self.acts_for_users || self.user.is_some() {
            return self;
        }
        self.for_any_user.get_or_init(|| self.for_user(b"anyone").ok()).as_deref().unwrap_or(self)
    }

    /// The caller of a request with these headers, which may name a user.
    pub fn with_user_from(
        self: Arc<Self>,
        headers: &http::HeaderMap,
    ) -> Result<Arc<Self>, Failure> {
        let mut users = headers.get_all(USER_HEADER).iter();
        users.try_fold(self, |caller, user| caller.for_user(user.as_bytes()))
    }

    /// A digest of `parts` that no other caller or user shares.
    pub fn private_digest(&self, parts: &[&str]) -> String {
        let user = self.user.as_deref();
        let all = [self.name.as_str()].into_iter().chain(parts.iter().copied()).chain(user);
        sha256(&all.map(str::as_bytes).collect::<Vec<_>>())
    }

    /// Who has done something, for the record.
    pub fn display_name(&self) -> String {
        match &self.user {
            Some(user) => format!("{user} through {}", self.name),
            None => self.name.clone(),
        }
    }

    /// What the paths and expressions of this caller's call read.
    pub(crate) fn scope<'a>(&'a self, data: &'a [u8]) -> serde_json::Result<Scope<'a>> {
        Ok(Scope::new(data, &self.name)?.for_user(self.user.as_deref()))
    }

    fn sealed(self) -> Arc<Self> {
        let rights = format!(
            "{:?}",
            (&self.name, &self.user, &self.skills, &self.scopes, self.read_only, &self.inject)
        );
        let team = if self.team.is_empty() { self.name.clone() } else { self.team.clone() };
        let hidden = Value::from(self.inject.clone()).to_string();
        let owner = if self.inject.is_empty() {
            String::new()
        } else {
            digest(hidden.as_bytes()).unwrap_or_else(|_| sha256(&[hidden.as_bytes()]))
        };
        let owner = match &self.user {
            Some(user) => sha256(&["user", user, &owner].map(str::as_bytes)),
            None => owner,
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

    /// For what the router asks of workers on its own behalf. No other caller's name starts with a slash.
    pub fn router() -> Arc<Self> {
        Self { name: "/router".into(), is_router: true, ..Self::default() }.sealed()
    }

    /// Whether the token is a user's own. Such a user does not speak for the caller.
    pub fn is_an_end_user(&self) -> bool {
        self.user.is_some() && !self.acts_for_users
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
        if self.is_router {
            Ok(())
        } else if self.read_only && effect != Effect::Read {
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

fn is_a_user(user: &str) -> bool {
    (1..=MAX_USER_BYTES).contains(&user.len())
        && !user.contains(char::is_control)
        && user.trim() == user
}
