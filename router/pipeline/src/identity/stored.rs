//! Who made a call that is run later, and what they may do by then.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ANONYMOUS, Caller};
use crate::config::{Config, Pattern};

/// It holds no key or token.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredCaller {
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    user: Option<String>,
    owner: String,
    /// Only for a caller with a JWT. Any other's rights and hidden values are in the config file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    claims: Option<Claims>,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    team: String,
    /// Besides its issuer's.
    skills: Vec<Vec<Pattern>>,
    scopes: Vec<String>,
    read_only: bool,
    inject: Map<String, Value>,
}

impl StoredCaller {
    pub(crate) fn of(caller: &Caller) -> Self {
        let claims = caller.name.contains('/').then(|| Claims {
            team: caller.team.clone(),
            skills: caller.skills.iter().skip(1).cloned().collect(),
            scopes: caller.scopes.clone(),
            read_only: caller.read_only,
            inject: caller.inject.clone(),
        });
        Self {
            name: caller.name.clone(),
            user: caller.user.clone(),
            owner: caller.owner.clone(),
            claims,
        }
    }

    /// The same owner with its present rights, which are none if `config` no longer knows it.
    pub(crate) fn under(self, config: &Config) -> Arc<Caller> {
        let Self { name, user, owner, claims } = self;
        let known = match claims {
            Some(claims) => claims.under(&name, &user, config),
            None if name == ANONYMOUS => (config.callers.is_empty() && config.issuers.is_empty())
                .then(|| Caller::anonymous(false)),
            None => {
                let caller =
                    config.callers.iter().find(|it| it.name == name).map(Caller::from_config);
                match &user {
                    Some(user) => caller.and_then(|it| it.for_user(user.as_bytes()).ok()),
                    None => caller,
                }
            }
        };
        known.filter(|caller| caller.owner == owner).unwrap_or_else(|| {
            let no_skills = vec![Vec::new()];
            Arc::new(Caller {
                team: name.clone(),
                name,
                user,
                owner,
                skills: no_skills,
                ..Caller::default()
            })
        })
    }
}

impl Claims {
    fn under(self, name: &str, user: &Option<String>, config: &Config) -> Option<Arc<Caller>> {
        let (issuer, _) = name.split_once('/')?;
        let issuer = config.issuers.iter().find(|it| it.name == issuer)?;
        let Self { team, mut skills, scopes, read_only, inject } = self;
        skills.insert(0, issuer.skills.clone());
        Some(
            Caller {
                name: name.into(),
                user: user.clone(),
                team,
                skills,
                scopes,
                read_only,
                inject,
                ..Caller::default()
            }
            .sealed(),
        )
    }
}
