//! The contract's fallback chain, for when no instance of the skill can answer.

use bytes::Bytes;
use skillway_contracts::Template;
use skillway_contracts::json::Members;
use skillway_contracts::model::{Effect, Fallback};
use skillway_contracts::text::clip;
use tokio::time::Instant;

use super::Pipeline;
use super::target::{SkillRequest, Target};
use crate::call::Call;
use crate::outcome::{Answer, Code, Executed, Failure, Meta, Outcome, Path};
use crate::table::{CompiledContract, Mapping};

/// Why an entry gave no answer.
enum Miss {
    /// On to the next entry.
    Skipped(String),
    /// A backup's own error, or a write that may have run: this is the call's outcome.
    Final(Failure),
}

struct Chain<'a> {
    pipeline: &'a Pipeline,
    call: &'a Call,
    request: &'a SkillRequest<'a>,
    /// What a backup gets unless the entry maps them. It is given hidden arguments of its own.
    visible_arguments: &'a Bytes,
    compiled: &'a CompiledContract,
    effect: Effect,
    deadline: Instant,
}

impl Pipeline {
    pub(super) async fn fall_back(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: &Target,
        deadline: Instant,
        mut failure: Failure,
    ) -> Outcome {
        // Its mappings are written for arguments that keep the contract.
        let request = &SkillRequest { arguments: target.arguments.clone(), ..*request };
        let chain = Chain {
            pipeline: self,
            call,
            request,
            compiled: &target.compiled,
            visible_arguments: &target.visible_arguments,
            effect: target.effect,
            deadline,
        };
        let mut misses = Vec::new();
        for (entry, mapping) in
            target.compiled.contract.spec().fallback.iter().zip(&target.compiled.mappings)
        {
            match chain.try_entry(entry, mapping).await {
                Ok(mut answer) => {
                    answer.meta.path = Some(Path::Fallback);
                    answer.meta.fallback_used = true;
                    answer.meta.because(&clip(&failure.detail, 300));
                    return Ok(answer);
                }
                Err(Miss::Final(mut own)) => {
                    own.meta.path = Some(Path::Fallback);
                    own.meta.fallback_used = true;
                    return Err(own);
                }
                Err(Miss::Skipped(why)) => misses.push(why),
            }
        }
        if !misses.is_empty() {
            failure.detail +=
                &format!(". No fallback could answer: {}", clip(&misses.join("; "), 500));
        }
        Err(failure)
    }
}

impl Chain<'_> {
    async fn try_entry(&self, entry: &Fallback, mapping: &Mapping) -> Result<Answer, Miss> {
        let own = Meta {
            skill: self.compiled.contract.id().to_string(),
            version: self.compiled.version.clone(),
            ..Meta::default()
        };
        if let Some(skill) = &entry.skill {
            self.try_skill(skill, mapping).await
        } else if let Some(cache) = &entry.cache {
            let cached = self
                .pipeline
                .cache
                .get(self.call, &self.request.arguments, self.compiled)
                .filter(|(_, age)| *age <= cache.max_age());
            let (result, age) =
                cached.ok_or_else(|| Miss::Skipped("nothing recent is cached".into()))?;
            Ok(Answer::new(result, Meta { cache_age_ms: Some(age.as_millis() as u64), ..own }))
        } else {
            let result = entry.value.clone().unwrap_or_default().to_string().into();
            self.fit(Answer::new(result, own), &[])
                .map_err(|why| Miss::Skipped(format!("the fixed value {why}")))
        }
    }

    async fn try_skill(&self, name: &str, mapping: &Mapping) -> Result<Answer, Miss> {
        let skip = |why: &str| Miss::Skipped(format!("{name}: {}", clip(why, 160)));
        let input = if mapping.arguments.is_some() {
            &self.request.arguments
        } else {
            self.visible_arguments
        };
        let arguments = map(mapping.arguments.as_ref(), input, None).map_err(|why| skip(&why))?;
        let step = format!("{}/{name}", self.request.step);
        let request = SkillRequest {
            skill: name,
            version: mapping.version.as_ref(),
            arguments,
            is_fallback: true,
            depth: self.request.depth + 1,
            step: &step,
            max_effect: self.effect,
            ..*self.request
        };
        let mut target =
            self.pipeline.target(self.call, &request).map_err(|failure| skip(&failure.detail))?;

        // What a write lacks must be known before it runs.
        let declared = &target.compiled.contract.spec().capabilities;
        if let Some(lacked) = request
            .required
            .iter()
            .find(|name| self.effect == Effect::Write && !declared.contains(name))
        {
            return Err(skip(&format!("it lacks {lacked}")));
        }

        let deadline = self.deadline.min(Instant::now() + target.compiled.timeout);
        // An idempotent stand-in may itself be repeated, but once it may have done a write's work, nothing else may.
        let does_a_write = self.effect == Effect::Write && target.effect != Effect::Read;
        let outcome = self.pipeline.reach(self.call, &request, &mut target, deadline).await;
        if outcome.is_err() {
            // A stand-in flow that has written cannot be continued: the skill itself might be back by then.
            let progress = &mut self.call.state().flow;
            progress.is_in_doubt |=
                progress.writes.iter().any(|path| path.starts_with(&format!("{step}/")));
        }
        let mut answer = match outcome {
            Ok(answer) => answer,
            Err(failure)
                if does_a_write
                    && failure.error.is_outage()
                    && failure.executed != Executed::No =>
            {
                return Err(Miss::Final(failure.for_a_write()));
            }
            Err(failure)
                if failure.allows_another_try()
                    || (failure.error == Code::RateLimited && failure.executed == Executed::No) =>
            {
                return Err(skip(&failure.detail));
            }
            Err(failure) => return Err(Miss::Final(failure)),
        };
        let lost = std::mem::take(&mut answer.meta.missing_capabilities);
        let kept: Vec<String> = target
            .compiled
            .contract
            .spec()
            .capabilities
            .iter()
            .filter(|name| !lost.contains(name))
            .cloned()
            .collect();
        let mapped = map(mapping.result.as_ref(), &self.request.arguments, Some(&answer.result));
        mapped
            .and_then(|result| {
                self.fit(
                    if mapping.result.is_some() {
                        Answer::new(result, answer.meta)
                    } else {
                        answer
                    },
                    &kept,
                )
            })
            .map_err(|why| {
                if !does_a_write {
                    skip(&format!("its result {why}"))
                } else {
                    Miss::Final(
                        Failure::new(Code::InvalidResult, format!("the result of {name} {why}"))
                            .executed(Executed::Yes)
                            .for_a_write(),
                    )
                }
            })
    }

    /// Holds an answer to the contract that the caller knows. It has a capability if its source
    /// `declared` one of that name, or if the fields are there.
    fn fit(&self, mut answer: Answer, declared: &[String]) -> Result<Answer, String> {
        let contract = &self.compiled.contract;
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
        let mut absent = self.compiled.fields_of(&answer.meta.missing_capabilities);
        absent.retain(|field| !members.contains_key(field));
        let checked = self
            .compiled
            .checker
            .result(&answer.result, &absent)
            .map_err(|problems| format!("does not fit: {problems}"))?;
        answer.meta.filled_defaults.extend(checked.filled);
        Ok(Answer { result: checked.rewritten.map_or(answer.result, Bytes::from), ..answer })
    }
}

/// Fills a template over `$.input` and `$.result`. With no template, the result or else the input passes as it is.
fn map(
    template: Option<&Template>,
    input: &Bytes,
    result: Option<&Bytes>,
) -> Result<Bytes, String> {
    let Some(template) = template else { return Ok(result.unwrap_or(input).clone()) };
    let result: &[u8] = result.map_or(b"null", Bytes::as_ref);
    let data = [br#"{"input":"#, &input[..], br#","result":"#, result, b"}"].concat();
    match template.render(&data) {
        Ok(Some(text)) => Ok(Bytes::copy_from_slice(text.get().as_bytes())),
        Ok(None) => Err("has nothing at the mapping's path".into()),
        Err(error) => Err(format!("cannot be mapped: {error}")),
    }
}
