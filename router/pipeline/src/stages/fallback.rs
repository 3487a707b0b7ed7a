//! The contract's fallback chain, for when no instance of the skill can answer.

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use skillway_contracts::Template;
use skillway_contracts::json::Members;
use skillway_contracts::model::{Effect, Fallback};
use skillway_contracts::text::clip;
use tokio::time::Instant;

use super::Pipeline;
use super::approval::{redacted, render_redacted};
use super::target::{SkillRequest, Target};
use crate::call::Call;
use crate::outcome::{Answer, Code, Failure, Meta, Outcome, Path};
use crate::table::Mapping;

/// Why an entry gave no answer.
enum Miss {
    /// On to the next entry.
    Skipped(String),
    /// A backup's own error, or a write that may have run: this is the request's outcome.
    Final(Failure),
}

struct Chain<'a> {
    pipeline: &'a Pipeline,
    call: &'a Call,
    request: &'a SkillRequest<'a>,
    /// The version that could not answer.
    primary: &'a Target,
    deadline: Instant,
}

impl Pipeline {
    pub(super) async fn run_with_fallbacks(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: &mut Target,
        deadline: Instant,
    ) -> Outcome {
        if call.is_stored()
            && let Some(first) = entry_under_way(call, request, target)
        {
            let failure =
                Failure::new(Code::Unavailable, format!("{} could not answer", target.skill.id));
            return Chain { pipeline: self, call, request, primary: target, deadline }
                .walk(first, failure)
                .await;
        }
        let failure = match self.run_across_versions(call, request, target, deadline).await {
            Ok(answer) => return Ok(answer),
            Err(failure) => failure,
        };
        let may_fall_back = (failure.is_transient() || failure.is_over_quota)
            && !call.effects_under(request.step).may_have_written()
            && !request.is_fallback;
        if !may_fall_back {
            return Err(failure);
        }
        Chain { pipeline: self, call, request, primary: target, deadline }.walk(0, failure).await
    }
}

/// The entry whose flow an earlier run of this call got halfway through. The skill itself may be back by
/// now, but would start from the top.
fn entry_under_way(call: &Call, request: &SkillRequest, primary: &Target) -> Option<usize> {
    let flow = &call.state().flow;
    let is_under_way = |skill: &String| {
        let path = format!("{}/{skill}", request.step);
        flow.contracts.contains_key(&path) && flow.has_results_under(&path)
    };
    primary
        .compiled
        .contract
        .spec()
        .fallback
        .iter()
        .position(|entry| entry.skill.as_ref().is_some_and(is_under_way))
}

/// What a mapping reads.
fn data_of(input: &[u8], result: Option<&Bytes>) -> Vec<u8> {
    let result: &[u8] = result.map_or(b"null", Bytes::as_ref);
    [br#"{"input":"#, input, br#","result":"#, result, b"}"].concat()
}

impl<'a> Chain<'a> {
    fn walk(self, first: usize, primary_failure: Failure) -> BoxFuture<'a, Outcome> {
        async move { self.try_entries(first, primary_failure).await }.boxed()
    }

    async fn try_entries(&self, first: usize, mut primary_failure: Failure) -> Outcome {
        let compiled = &self.primary.compiled;
        let mut misses = Vec::new();
        for (entry, mapping) in
            compiled.contract.spec().fallback.iter().zip(&compiled.mappings).skip(first)
        {
            match self.try_entry(entry, mapping).await {
                Ok(mut answer) => {
                    mark_as_fallback(&mut answer.meta);
                    answer.meta.because(&clip(&primary_failure.detail, 300));
                    return Ok(answer);
                }
                Err(Miss::Final(mut failure)) => {
                    let has_written = self.call.effects_under(self.request.step).may_have_written();
                    self.call.state().has_failed_in_fallback |= has_written;
                    mark_as_fallback(&mut failure.meta);
                    return Err(failure);
                }
                Err(Miss::Skipped(why)) => misses.push(why),
            }
            if self.call.effects_under(self.request.step).may_have_written() {
                break;
            }
        }
        if !misses.is_empty() {
            primary_failure.detail +=
                &format!(". No fallback could answer: {}", clip(&misses.join("; "), 500));
        }
        Err(primary_failure)
    }

    async fn try_entry(&self, entry: &Fallback, mapping: &Mapping) -> Result<Answer, Miss> {
        if let Some(skill) = &entry.skill {
            return self.try_skill(skill, mapping).await;
        }
        let mut meta = self.primary.meta();
        if let Some(cache) = &entry.cache {
            let cached = self.pipeline.cache.get(self.call, self.primary);
            let (result, age) = cached
                .filter(|(_, age)| *age <= cache.max_age())
                .ok_or_else(|| Miss::Skipped("nothing recent is cached".into()))?;
            meta.cache_age_ms = Some(age.as_millis() as u64);
            return Ok(Answer::new(result, meta));
        }
        let value = entry
            .value
            .as_ref()
            .ok_or_else(|| Miss::Skipped("an entry is of no known kind".into()))?;
        let result = value.to_string().into();
        self.fit(Answer::new(result, meta), &[])
            .map_err(|why| Miss::Skipped(format!("the fixed value {why}")))
    }

    async fn try_skill(&self, name: &str, mapping: &Mapping) -> Result<Answer, Miss> {
        let skip = |why: &str| Miss::Skipped(format!("{name}: {}", clip(why, 160)));
        // Without a mapping, the backup is given hidden arguments of its own.
        let input = match mapping.arguments {
            Some(_) => &self.primary.arguments,
            None => &self.primary.visible_arguments,
        };
        let step = format!("{}/{name}", self.request.step);
        let request = SkillRequest {
            skill: name,
            version: mapping.version.as_ref(),
            arguments: self
                .map(mapping.arguments.as_ref(), input, None)
                .map_err(|why| skip(&why))?,
            is_fallback: true,
            depth: self.request.depth + 1,
            step: &step,
            max_effect: self.primary.effect,
            replaces_write: self.primary.counts_as_write(),
            enclosing: self.request.enclosing_with(&self.primary.skill.id),
            redacted: self.redacted_for(mapping, input),
            ..*self.request
        };
        let mut backup =
            self.pipeline.resolve(self.call, &request).map_err(|failure| skip(&failure.detail))?;

        // What a write lacks must be known before it runs.
        let declared = &backup.compiled.contract.spec().capabilities;
        if self.primary.effect == Effect::Write
            && let Some(lacked) = request.required.iter().find(|name| !declared.contains(name))
        {
            return Err(skip(&format!("it lacks {lacked}")));
        }

        let deadline = backup.deadline_within(self.deadline);
        let outcome =
            self.pipeline.run_indirectly(self.call, &request, &mut backup, deadline).await;
        // A replay means that another call has done the work there.
        let is_replay = outcome.as_ref().is_ok_and(|answer| answer.meta.replayed);
        let may_go_on = !is_replay && !self.call.effects_under(&step).may_have_written();
        let answer = outcome.map_err(|failure| {
            let is_out_of_service = failure.is_transient()
                || matches!(failure.error, Code::RateLimited | Code::SkillDisabled);
            if may_go_on && is_out_of_service {
                skip(&failure.detail)
            } else {
                Miss::Final(failure)
            }
        })?;
        self.adapt(answer, &backup, mapping).map_err(|why| {
            if may_go_on {
                skip(&format!("its result {why}"))
            } else {
                Miss::Final(Failure::new(
                    Code::InvalidResult,
                    format!("the result of {name} {why}"),
                ))
            }
        })
    }

    fn redacted_for(&self, mapping: &Mapping, input: &[u8]) -> Option<Bytes> {
        if !self.pipeline.may_reach_approval(&self.primary.compiled) {
            return None;
        }
        let shown = redacted(input, self.request, self.primary);
        let Some(template) = &mapping.arguments else { return Some(shown.into()) };
        Some(render_redacted(
            template,
            &data_of(input, None),
            &data_of(shown.as_bytes(), None),
            self.call,
        ))
    }

    /// Fills a template over `$.input` and `$.result`. With no template, the result or else the input passes as it is.
    fn map(
        &self,
        template: Option<&Template>,
        input: &Bytes,
        result: Option<&Bytes>,
    ) -> Result<Bytes, String> {
        let Some(template) = template else { return Ok(result.unwrap_or(input).clone()) };
        let data = data_of(input, result);
        match self.call.caller.scope(&data).and_then(|scope| template.render_in(&scope)) {
            Ok(Some(text)) => Ok(Bytes::copy_from_slice(text.get().as_bytes())),
            Ok(None) => Err("has nothing at the mapping's path".into()),
            Err(error) => Err(format!("cannot be mapped: {error}")),
        }
    }

    /// Turns a backup's answer into one of the primary's.
    fn adapt(
        &self,
        mut answer: Answer,
        backup: &Target,
        mapping: &Mapping,
    ) -> Result<Answer, String> {
        let lost = std::mem::take(&mut answer.meta.missing_capabilities);
        let mut kept = backup.compiled.contract.spec().capabilities.clone();
        kept.retain(|name| !lost.contains(name));
        if let Some(template) = &mapping.result {
            let result = self.map(Some(template), &self.primary.arguments, Some(&answer.result))?;
            answer = Answer::new(result, *answer.meta);
        }
        self.fit(answer, &kept)
    }

    /// Holds an answer to the contract that the caller knows. It has a capability if its source
    /// `declared` one of that name, or if the fields are there.
    fn fit(&self, mut answer: Answer, declared: &[String]) -> Result<Answer, String> {
        let contract = &self.primary.compiled.contract;
        let members: Members = serde_json::from_slice(&answer.result).unwrap_or_default();
        let is_missing = |name: &&String| {
            !declared.contains(name)
                && contract.fields_of(name).iter().any(|field| !members.contains_key(field))
        };
        answer.meta.missing_capabilities =
            contract.spec().capabilities.iter().filter(is_missing).cloned().collect();
        if let Some(required) = self
            .request
            .required
            .iter()
            .find(|name| answer.meta.missing_capabilities.contains(name))
        {
            return Err(format!("lacks {required}"));
        }
        let mut absent = self.primary.compiled.fields_of(&answer.meta.missing_capabilities);
        absent.retain(|field| !members.contains_key(field));
        let checked = self
            .primary
            .compiled
            .checker
            .result_to_pass_on(&answer.result, &absent)
            .map_err(|problems| format!("does not fit: {problems}"))?;
        answer.meta.filled_defaults.extend(checked.filled);
        answer.meta.mismatches = checked.mismatches;
        Ok(Answer { result: checked.rewritten.map_or(answer.result, Bytes::from), ..answer })
    }
}

fn mark_as_fallback(meta: &mut Meta) {
    meta.path = Some(Path::Fallback);
    meta.fallback_used = true;
}
