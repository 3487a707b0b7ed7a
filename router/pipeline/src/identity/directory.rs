//! From a request's credentials to a caller.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use ring::digest::{SHA256, digest};
use x509_parser::extensions::GeneralName;

use super::jwt::Issuer;
use super::{Caller, is_a_name};
use crate::config::{CallerConfig, Config, variable};
use crate::outcome::{Code, Failure};

const MAX_ADVERTISED_SCOPES: usize = 64;

#[derive(Default)]
pub struct Directory {
    /// By the key's SHA-256, so that the time of a look-up says nothing about any key.
    by_key: HashMap<Vec<u8>, Arc<Caller>>,
    by_certificate: HashMap<String, Arc<Caller>>,
    issuers: Vec<Arc<Issuer>>,
    allowed_hosts: Vec<String>,
    public_url: Option<reqwest::Url>,
}

fn hash(key: &[u8]) -> Vec<u8> {
    digest(&SHA256, key).as_ref().into()
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..64).step_by(2).map(byte).collect::<Option<_>>().filter(|_| text.len() == 64)
}

impl Directory {
    /// Issuers that are as they were `before` keep the keys that they have fetched.
    pub fn new(config: &Config, before: Option<&Self>) -> Result<Self, String> {
        let mut directory = Self { allowed_hosts: config.allowed_hosts.clone(), ..Self::default() };
        let public_url = config.public_url.as_deref().map(reqwest::Url::parse).transpose();
        directory.public_url = public_url.map_err(|error| format!("public_url: {error}"))?;
        let mut names = HashSet::new();
        let all = config
            .callers
            .iter()
            .map(|it| &it.name)
            .chain(config.issuers.iter().map(|it| &it.name));
        if let Some(name) = all
            .into_iter()
            .find(|name| !is_a_name(name) || name.contains('/') || !names.insert(*name))
        {
            return Err(format!(
                "the name {name:?} is used twice, is reserved, holds a / or is not 1 to 128 bytes long"
            ));
        }
        for caller in &config.callers {
            directory
                .add(caller.clone())
                .map_err(|cause| format!("caller {}: {cause}", caller.name))?;
        }
        for issuer in &config.issuers {
            let known = before
                .iter()
                .flat_map(|before| &before.issuers)
                .find(|known| known.config == *issuer);
            let made = known.cloned().map_or_else(|| Issuer::new(issuer.clone()), Ok);
            directory
                .issuers
                .push(made.map_err(|cause| format!("issuer {}: {cause}", issuer.name))?);
        }
        Ok(directory)
    }

    fn add(&mut self, config: CallerConfig) -> Result<(), String> {
        let caller = Caller::from_config(&config);
        let CallerConfig { key_env, key_sha256, certificate, .. } = config;
        let from_env =
            key_env.map(|name| variable("key_env", &name).map(|key| hash(key.as_bytes())));
        let hashed = key_sha256
            .map(|hex| from_hex(&hex).ok_or("key_sha256 must be 64 hex digits".to_owned()));
        let keys: HashSet<Vec<u8>> =
            from_env.into_iter().chain(hashed).collect::<Result<_, _>>()?;
        if keys.is_empty() && certificate.is_none() {
            return Err("it needs key_env, key_sha256 or certificate".into());
        }
        let by_key =
            keys.into_iter().filter_map(|key| self.by_key.insert(key, caller.clone())).last();
        match by_key.or(certificate.and_then(|name| self.by_certificate.insert(name, caller))) {
            Some(other) => Err(format!("it has the same key or certificate as {}", other.name)),
            None => Ok(()),
        }
    }

    pub fn is_open(&self) -> bool {
        self.by_key.is_empty() && self.by_certificate.is_empty() && self.issuers.is_empty()
    }

    pub fn knows_certificates(&self) -> bool {
        !self.by_certificate.is_empty()
    }

    pub fn allowed_hosts(&self) -> &[String] {
        &self.allowed_hosts
    }

    pub fn public_url(&self) -> Option<&reqwest::Url> {
        self.public_url.as_ref()
    }

    /// What a client should ask its issuer for, given the scopes that skills need.
    pub fn scopes_to_ask_for<'a>(&'a self, needed: &'a [String]) -> BTreeSet<&'a str> {
        let of_each =
            self.issuers.iter().flat_map(|it| it.config.scopes.as_deref().unwrap_or(needed));
        // RFC 6749 allows no others, and they would break out of the challenge's quotes.
        let is_legal = |scope: &&str| {
            scope.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
        };
        of_each.map(String::as_str).filter(is_legal).take(MAX_ADVERTISED_SCOPES).collect()
    }

    pub fn issuers(&self) -> Vec<&str> {
        self.issuers.iter().map(|issuer| issuer.config.issuer.as_str()).collect()
    }

    /// `None` if the request has no credentials that say who it is. A token wins over a certificate.
    pub async fn identify(
        &self,
        headers: &HeaderMap,
        certified: &[String],
    ) -> Result<Option<Arc<Caller>>, Failure> {
        let refuse = |detail: &str| Failure::new(Code::Unauthenticated, detail);
        let Some(value) = headers.get(AUTHORIZATION) else {
            return Ok(certified.iter().find_map(|name| self.by_certificate.get(name)).cloned());
        };
        let bearer = value
            .as_bytes()
            .split_at_checked(7)
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        let token =
            bearer.ok_or_else(|| refuse("Authorization must be Bearer and a key"))?.1.trim_ascii();
        if let Some(caller) = self.by_key.get(digest(&SHA256, token).as_ref()) {
            return Ok(Some(caller.clone()));
        }
        let is_jwt = !self.issuers.is_empty() && token.split(|byte| *byte == b'.').count() == 3;
        let mut refusal = refuse(if is_jwt {
            "the token is from no issuer that this router knows"
        } else {
            "the key is not one that this router knows"
        });
        for issuer in &self.issuers {
            match Box::pin(issuer.identify(&String::from_utf8_lossy(token))).await {
                Some(Ok(caller)) => return Ok(Some(caller)),
                Some(Err(failure)) => refusal = failure,
                None => {}
            }
        }
        Err(refusal)
    }
}

/// The names that a verified client certificate vouches for.
pub fn certificate_names(der: &[u8]) -> Vec<String> {
    let Ok((_, certificate)) = x509_parser::parse_x509_certificate(der) else { return Vec::new() };
    let name = |name: &GeneralName| match name {
        GeneralName::DNSName(name) | GeneralName::URI(name) => Some((*name).to_owned()),
        _ => None,
    };
    let alternative = certificate.subject_alternative_name().ok().flatten();
    let names: Vec<String> =
        alternative.iter().flat_map(|all| &all.value.general_names).filter_map(name).collect();
    let common = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    if names.is_empty() { common.map(String::from).collect() } else { names }
}
