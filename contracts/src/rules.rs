//! What a contract must satisfy beyond its shape: keys that depend on one another.

use std::fmt::Display;

use serde_json::Value;

use crate::check::Problem;
use crate::guards::KeyRule;
use crate::json::escape;
use crate::model::{Effect, Endpoint, Fallback, Fill, Flow, Place};
use crate::text::{list, nearest};
use crate::{Contract, Expression, Selector, SkillId, Template, flows, references};

/// Error codes that belong to the router.
pub const RESERVED_ERRORS: &[&str] = &[
    "invalid_parameters",
    "unauthenticated",
    "permission_denied",
    "skill_not_found",
    "version_not_found",
    "idempotency_conflict",
    "too_large",
    "rate_limited",
    "execution_failed",
    "invalid_result",
    "outcome_unknown",
    "unavailable",
    "timeout",
];

/// The router's codes that a contract may also declare as its own.
pub const GUARD_ERRORS: &[&str] =
    &["call_pending", "call_denied", "call_not_found", "skill_disabled"];

pub(crate) fn broken(contract: &Contract) -> Vec<Problem> {
    let mut rules = Rules { contract, found: Vec::new() };
    rules.errors_and_quality();
    rules.hidden_arguments();
    rules.capabilities();
    rules.guards();
    rules.former_ids();
    let spec = contract.spec();
    for (index, entry) in spec.fallback.iter().enumerate() {
        rules.fallback(&format!("/fallback/{index}"), entry);
    }
    for (index, endpoint) in spec.endpoints.iter().enumerate() {
        rules.endpoint(&format!("/endpoints/{index}"), endpoint);
    }
    if let Some(flow) = &spec.flow {
        rules.flow(flow);
    }
    rules.found.extend(references::unknown(contract));
    rules.found
}

struct Rules<'a> {
    contract: &'a Contract,
    found: Vec<Problem>,
}

impl Rules<'_> {
    fn require(&mut self, holds: bool, path: &str, otherwise: impl Display) {
        if !holds {
            self.found.push(Problem::about(path, "the contract", otherwise));
        }
    }

    fn parses<T, E: Display>(&mut self, path: String, outcome: Option<Result<T, E>>) {
        if let Some(Err(error)) = outcome {
            self.require(false, &path, format_args!("is wrong: {error}"));
        }
    }

    fn errors_and_quality(&mut self) {
        let spec = self.contract.spec();
        for code in spec.errors.keys() {
            let path = format!("/errors/{}", escape(code));
            self.require(
                !RESERVED_ERRORS.contains(&code.as_str()),
                &path,
                "is one of the router's codes; rename it",
            );
        }
        for (key, share) in
            [("availability", &spec.qos.availability), ("max_error_rate", &spec.qos.max_error_rate)]
        {
            let sound = share.as_ref().is_none_or(|share| share.fraction().is_some());
            self.require(
                sound,
                &format!("/qos/{key}"),
                "must be from 0 to 1, or a percentage such as \"99.9%\"",
            );
        }
        if self.contract.retry_policy().hedge == Some(true) {
            self.require(
                self.contract.effect() == Effect::Read,
                "/retry_policy/hedge",
                "is for read skills only",
            );
            self.require(
                spec.qos.p95_latency_ms.is_some(),
                "/retry_policy/hedge",
                "needs qos.p95_latency_ms",
            );
        }
    }

    fn former_ids(&mut self) {
        for (index, former) in self.contract.spec().formerly.iter().enumerate() {
            let path = format!("/formerly/{index}");
            let id = SkillId::parse(former);
            self.require(
                id.as_ref().ok() != Some(self.contract.id()),
                &path,
                "is the skill's present id",
            );
            self.parses(path, Some(id));
        }
    }

    fn hidden_arguments(&mut self) {
        let spec = self.contract.spec();
        for (argument, root) in &spec.permissions.paths {
            let path = format!("/permissions/paths/{}", escape(argument));
            let message = format_args!("takes its root from {root:?}, so list that under injected");
            self.require(spec.injected.contains(root), &path, message);
        }
    }

    fn capabilities(&mut self) {
        let spec = self.contract.spec();
        for (index, name) in spec.capabilities.iter().enumerate() {
            let path = format!("/capabilities/{index}");
            // They are listed with commas in X-Skill-Require.
            self.require(
                !name.is_empty() && !name.contains(','),
                &path,
                "must be a name without commas",
            );
            self.require(!spec.capabilities[..index].contains(name), &path, "is listed twice");
        }
        for (name, degraded) in &spec.degraded {
            let path = format!("/degraded/{}", escape(name));
            if !spec.capabilities.contains(name) {
                let advice =
                    match nearest(name, spec.capabilities.iter().map(String::as_str), 1).first() {
                        Some(near) => format!("did you mean {near}?"),
                        None => format!("they are [{}]", list(&spec.capabilities, 10)),
                    };
                self.require(false, &path, format_args!("is not among the capabilities; {advice}"));
            }
            let may_cache = self.contract.effect() == Effect::Read;
            self.require(
                degraded.fill != Fill::Cache || may_cache,
                &path,
                "can fill from cache only in a read skill",
            );
        }
    }

    fn guards(&mut self) {
        let spec = self.contract.spec();
        if let Some(idempotency) = &spec.idempotency {
            self.require(
                idempotency.key.is_some() || idempotency.required,
                "/idempotency",
                "needs a key, such as [\"$.input.order_id\"] or arguments, or required: true",
            );
            let mut paths = idempotency.key.iter().flat_map(|key| key.paths());
            if paths.all(|path| path.starts_with("$.input")) {
                self.parses("/idempotency/key".into(), Some(KeyRule::new(idempotency)));
            } else {
                let form = "must be paths such as $.input.order_id, or the one word arguments";
                self.require(false, "/idempotency/key", form);
            }
        }
        let when = spec.approval.as_ref().and_then(|approval| approval.when.as_deref());
        self.parses("/approval/when".into(), when.map(Expression::new));
    }

    fn fallback(&mut self, path: &str, entry: &Fallback) {
        let kinds = [entry.skill.is_some(), entry.cache.is_some(), entry.value.is_some()];
        self.require(
            kinds.iter().filter(|set| **set).count() == 1,
            path,
            "needs exactly one of skill, cache and value",
        );
        if entry.skill.is_none() {
            let is_read = self.contract.effect() == Effect::Read;
            self.require(
                is_read,
                path,
                "answers without running anything, so it needs \"effect\": \"read\"",
            );
            let maps =
                entry.version.is_some() || entry.arguments.is_some() || entry.result.is_some();
            self.require(!maps, path, "can have version, arguments and result only with skill");
        }
        self.call(path, entry.skill.as_deref(), entry.version.as_deref(), entry.arguments.as_ref());
        self.parses(format!("{path}/result"), entry.result.as_ref().map(Template::new));
    }

    fn call(
        &mut self,
        path: &str,
        skill: Option<&str>,
        version: Option<&str>,
        arguments: Option<&Value>,
    ) {
        self.parses(format!("{path}/skill"), skill.map(SkillId::parse));
        self.parses(format!("{path}/version"), version.map(Selector::parse));
        self.parses(format!("{path}/arguments"), arguments.map(Template::new));
    }

    fn endpoint(&mut self, path: &str, endpoint: &Endpoint) {
        let token_url = endpoint.auth.as_ref().map(|auth| &auth.oauth2.token_url);
        for (key, url) in [
            ("url", Some(&endpoint.url)),
            ("health", endpoint.health.as_ref()),
            ("auth/oauth2/token_url", token_url),
        ] {
            let Some(url) = url else { continue };
            let path = format!("{path}/{key}");
            let origin = url.splitn(4, ['/', '?']).take(3).collect::<Vec<_>>().join("/");
            let from_environment = origin.contains("${");
            let is_http = |url: url::Url| matches!(url.scheme(), "http" | "https");
            if !url.starts_with("${") && origin.replace("${", "").contains('{') {
                self.require(false, &path, "must not let an argument choose the host");
            } else if !from_environment {
                self.require(
                    url::Url::parse(url).is_ok_and(is_http),
                    &path,
                    "must be an http:// or https:// URL",
                );
            }
        }
        let bodies =
            endpoint.arguments.values().filter(|placement| placement.place == Place::Body).count();
        self.require(
            bodies <= 1,
            &format!("{path}/arguments"),
            "can have only one that is the body",
        );
        for (name, placement) in
            endpoint.arguments.iter().filter(|(_, placement)| placement.place == Place::Header)
        {
            let header = placement.name.as_ref().unwrap_or(name).to_ascii_lowercase();
            let steers = ["host", "content-length", "transfer-encoding", "connection"]
                .contains(&header.as_str());
            self.require(
                !steers,
                &format!("{path}/arguments/{}", escape(name)),
                "must not set a header that steers the request",
            );
        }
        self.require(
            !(endpoint.form && endpoint.multipart),
            path,
            "can have form or multipart, and not both",
        );
        let has_own_token =
            endpoint.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        self.require(
            !(has_own_token && endpoint.auth.is_some()),
            path,
            "can have auth or an Authorization header, and not both",
        );
        self.parses(
            format!("{path}/request"),
            endpoint.request.as_ref().map(Template::path_or_template),
        );
        self.parses(
            format!("{path}/result"),
            endpoint.result.as_ref().map(Template::path_or_template),
        );
    }

    fn flow(&mut self, flow: &Flow) {
        self.require(
            self.contract.spec().endpoints.is_empty(),
            "/flow",
            "cannot be combined with endpoints",
        );
        for (index, step) in flow.steps.iter().enumerate() {
            let path = format!("/flow/steps/{index}");
            let is_new = flow.steps[..index].iter().all(|earlier| earlier.id != step.id);
            self.require(is_new, &path, "has the id of an earlier step");
            let is_plain = !step.id.is_empty()
                && step.id.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
            self.require(
                is_plain,
                &format!("{path}/id"),
                "must be made of letters, digits, `_` and `-`",
            );
            self.require(
                !flows::names(&step.skill, self.contract.id()),
                &path,
                "calls the flow itself, which is a cycle",
            );
            self.call(&path, Some(&step.skill), step.version.as_deref(), step.arguments.as_ref());
            self.parses(format!("{path}/when"), step.when.as_deref().map(Expression::new));
            if let Some(undo) = &step.undo {
                let path = format!("{path}/undo");
                self.require(
                    !flows::names(&undo.skill, self.contract.id()),
                    &path,
                    "calls the flow itself, which is a cycle",
                );
                self.call(
                    &path,
                    Some(&undo.skill),
                    undo.version.as_deref(),
                    undo.arguments.as_ref(),
                );
            }
        }
        self.parses("/flow/result".into(), flow.result.as_ref().map(Template::new));
    }
}
