//! Callers who bring a JWT, checked against their issuer's published keys.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use base64::Engine;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Validation};
use serde_json::Value;
use skillway_contracts::json::{parse_file, sha256};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::{Caller, is_a_name, is_a_user};
use crate::config::{IssuerConfig, Pattern};
use crate::outcome::{Code, Failure};
use crate::webhook;

const REFRESH_EVERY: Duration = Duration::from_secs(300);
/// A token with an unknown key makes the router look again, but no more often than this.
const MIN_REFRESH_GAP: Duration = Duration::from_secs(2);
const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_JWKS_BYTES: usize = 1 << 20;
const MAX_REMEMBERED_TOKENS: u64 = 10_000;
const CLOCK_SKEW_S: u64 = 30;

pub(super) struct Issuer {
    pub(super) config: IssuerConfig,
    keys: ArcSwap<Keys>,
    fetched_at: Mutex<Option<Instant>>,
}

/// Tokens are remembered with the keys that vouched for them, so a key that is withdrawn takes them along.
struct Keys {
    all: Vec<Jwk>,
    /// By the token's digest, with its expiry. A signature costs more to check than the rest of a call.
    verified: moka::sync::Cache<String, (Arc<Caller>, i64)>,
}

impl Keys {
    fn new(all: Vec<Jwk>) -> Self {
        Self { all, verified: moka::sync::Cache::new(MAX_REMEMBERED_TOKENS) }
    }
}

fn words(claim: &Value) -> Option<Vec<String>> {
    match claim {
        Value::String(text) => Some(text.split_whitespace().map(String::from).collect()),
        other => serde_json::from_value(other.clone()).ok(),
    }
}

impl Issuer {
    pub(super) fn new(config: IssuerConfig) -> Result<Arc<Self>, String> {
        match (&config.jwks_url, &config.jwks_file) {
            (Some(url), None) => {
                let url = webhook::address(url)?;
                if url.scheme() != "https"
                    && !matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
                {
                    return Err("jwks_url must be https, unless it is on loopback".into());
                }
            }
            (None, Some(_)) => {}
            _ => return Err("it needs either jwks_url or jwks_file".into()),
        }
        let issuer = Arc::new(Self {
            config,
            keys: ArcSwap::from_pointee(Keys::new(Vec::new())),
            fetched_at: None.into(),
        });
        tokio::spawn(Self::keep_fresh(Arc::downgrade(&issuer)));
        Ok(issuer)
    }

    async fn keep_fresh(issuer: Weak<Self>) {
        while let Some(issuer) = issuer.upgrade() {
            issuer.refresh().await;
            let pause =
                if issuer.config.jwks_file.is_some() { MIN_REFRESH_GAP } else { REFRESH_EVERY };
            drop(issuer);
            sleep(pause).await;
        }
    }

    async fn refresh(&self) {
        let mut fetched_at = self.fetched_at.lock().await;
        if fetched_at.is_some_and(|at| at.elapsed() < MIN_REFRESH_GAP) {
            return;
        }
        match self.fetch().await {
            Ok(all) if all != self.keys.load().all => self.keys.store(Keys::new(all).into()),
            Ok(_) => {}
            Err(cause) => {
                tracing::warn!(issuer = %self.config.name, %cause, "keeping the issuer's old keys")
            }
        }
        *fetched_at = Some(Instant::now());
    }

    async fn fetch(&self) -> Result<Vec<Jwk>, String> {
        let bytes = match (&self.config.jwks_url, &self.config.jwks_file) {
            (Some(url), _) => {
                webhook::read(
                    webhook::client()?.get(url).timeout(Duration::from_secs(3)),
                    MAX_JWKS_BYTES,
                )
                .await?
            }
            (_, path) => std::fs::read(path.clone().unwrap_or_default())
                .map_err(|error| error.to_string())?,
        };
        let document = parse_file(&bytes).map_err(|error| format!("not JSON: {error}"))?;
        // A published symmetric key would let anyone sign.
        let signs = |key: &Jwk| {
            !matches!(key.algorithm, AlgorithmParameters::OctetKey(_))
                && key.common.public_key_use != Some(PublicKeyUse::Encryption)
        };
        let keys = document["keys"].as_array().ok_or("it has no keys")?.iter().take(100);
        let read = |key: &Value| {
            let warn = |_: &_| tracing::warn!(issuer = %self.config.name, kid = %key["kid"], "a key cannot be used");
            serde_json::from_value(key.clone()).inspect_err(warn).ok()
        };
        Ok(keys.filter_map(read).filter(signs).collect())
    }

    /// `None` if the token does not claim to be this issuer's.
    pub(super) async fn identify(&self, token: &str) -> Option<Result<Arc<Caller>, Failure>> {
        let digest = sha256(&[token.as_bytes()]);
        let remembered = self.keys.load().verified.get(&digest);
        if let Some((caller, _)) =
            remembered.filter(|(_, expiry)| jiff::Timestamp::now().as_second() < *expiry)
        {
            return Some(Ok(caller));
        }
        let payload = token.split('.').nth(1).filter(|_| token.len() <= MAX_TOKEN_BYTES)?;
        let payload = base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(payload).ok()?;
        let header = jsonwebtoken::decode_header(token).ok()?;
        if serde_json::from_slice::<Value>(&payload).ok()?["iss"] != self.config.issuer {
            return None;
        }

        let fits = |key: &&Jwk| header.kid.is_none() || key.common.key_id == header.kid;
        if !self.keys.load().all.iter().any(|key| fits(&key)) {
            self.refresh().await;
        }
        let keys = self.keys.load();
        if keys.all.is_empty() {
            return Some(Err(Failure::overloaded(
                "the keys of the token's issuer cannot be fetched",
            )));
        }
        let mut rules = Validation::new(header.alg);
        rules.leeway = CLOCK_SKEW_S;
        rules.validate_nbf = true;
        rules.set_issuer(&[&self.config.issuer]);
        rules.set_audience(&[&self.config.audience]);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        let mut why = "is not signed by a key of its issuer";
        for key in keys.all.iter().filter(fits).filter_map(|key| DecodingKey::from_jwk(key).ok()) {
            why = match jsonwebtoken::decode::<Value>(token, &key, &rules)
                .map_err(|error| error.into_kind())
            {
                Ok(token) => match self.caller(&token.claims) {
                    Some(caller) => {
                        keys.verified.insert(
                            digest,
                            (caller.clone(), token.claims["exp"].as_i64().unwrap_or(0)),
                        );
                        return Some(Ok(caller));
                    }
                    None if self.config.users => {
                        "lacks a subject, or the act.sub, azp or client_id that names its client, or has a claim of the wrong type"
                    }
                    None => "has no subject, or a claim of the wrong type",
                },
                Err(ErrorKind::ExpiredSignature) => "has expired",
                Err(ErrorKind::ImmatureSignature) => "is not valid yet",
                Err(ErrorKind::InvalidAudience) => "is for another audience",
                Err(ErrorKind::MissingRequiredClaim(_)) => "lacks exp or aud",
                Err(_) => why,
            };
        }
        Some(Err(Failure::new(Code::Unauthenticated, format!("the token {why}"))))
    }

    /// A claim that limits the caller and cannot be read refuses the token, and is never passed over.
    fn caller(&self, claims: &Value) -> Option<Arc<Caller>> {
        let names = &self.config.claims;
        let get = |name: &Option<String>, usual: &[&str]| match name {
            Some(name) => claims.get(name),
            None => usual.iter().find_map(|name| claims.get(name)),
        };
        claims.get("nbf").map_or(Some(0.0), Value::as_f64)?;
        let subject = get(&names.name, &["sub"])?.as_str().filter(|subject| !subject.is_empty())?;
        let (client, user) = self.client_and_user(subject, claims)?;
        let mut skills = vec![self.config.skills.clone()];
        if let Some(own) = get(&names.skills, &["skills"]) {
            skills.push(
                words(own)?
                    .into_iter()
                    .map(|pattern| Pattern::try_from(pattern).ok())
                    .collect::<Option<_>>()?,
            );
        }
        let caller = Caller {
            name: Some(format!("{}/{client}", self.config.name)).filter(|name| is_a_name(name))?,
            team: get(&names.team, &["team"])
                .and_then(Value::as_str)
                .filter(|team| is_a_name(team))
                .unwrap_or_default()
                .into(),
            skills,
            scopes: get(&names.scopes, &["scope", "scopes", "scp"])
                .map_or(Some(Vec::new()), words)?,
            read_only: get(&names.read_only, &["read_only"]).map_or(Some(false), Value::as_bool)?,
            admin: get(&names.admin, &[]) == Some(&true.into()),
            inject: get(&names.inject, &[]).and_then(Value::as_object).cloned().unwrap_or_default(),
            inject_from: self.config.inject_from.clone(),
            rate_limit: self.config.rate_limit,
            ..Caller::default()
        };
        Some(caller.with_user(user.map(String::from), claims))
    }

    fn client_and_user<'a>(
        &self,
        subject: &'a str,
        claims: &'a Value,
    ) -> Option<(&'a str, Option<&'a str>)> {
        if !self.config.users {
            return Some((subject, None));
        }
        let named = [&claims["act"]["sub"], &claims["azp"], &claims["client_id"]];
        let client = named.into_iter().find_map(Value::as_str).filter(|it| !it.is_empty())?;
        // A token that a client got for itself acts for nobody.
        is_a_user(subject).then(|| (client, Some(subject).filter(|user| *user != client)))
    }
}
