//! `POST /v1/feedback`: what only the caller can know, for canaries and for failure mining.

use axum::extract::State;
use axum::{Extension, Json};
use skillway_contracts::Version;
use skillway_contracts::json::sha256;
use skillway_pipeline::outcome::Failure;
use skillway_pipeline::table::{Canary, Skill};

use super::extract::{App, JsonBody, Who};
use crate::api::calls::{Feedback, FeedbackTaken, RolloutSide};
use crate::catalog;
use crate::refusal::{Reply, bad_request};

const MAX_TEXT_BYTES: usize = 500;

/// The call or the session that it is about.
fn subject_of(feedback: &Feedback) -> Result<String, Failure> {
    let subjects = || feedback.call_id.iter().chain(&feedback.session);
    let subject = subjects().next().ok_or_else(|| bad_request("give call_id or session"))?;
    if feedback.right_skill.or(feedback.task_completed).is_none() {
        return Err(bad_request("give right_skill, task_completed or both, as true or false"));
    }
    if subjects().any(|text| text.len() > MAX_TEXT_BYTES) {
        return Err(bad_request(format!(
            "call_id and session may have up to {MAX_TEXT_BYTES} bytes"
        )));
    }
    Ok(subject.clone())
}

/// The side of the skill's rollout that it is about.
fn side_of<'a>(feedback: &Feedback, skill: &'a Skill) -> Option<&'a Version> {
    let canary = &skill.canary()?.version;
    if let Some(id) = &feedback.call_id {
        return [canary, skill.stable()]
            .into_iter()
            .find(|side| id.ends_with(&skill.trial_tag(side)));
    }
    let is_on_canary = skill.canary_for(Canary::BySession(feedback.session.as_ref()?)).is_some();
    Some(if is_on_canary { canary } else { skill.stable() })
}

pub(super) async fn take(
    State(shared): App,
    Extension(caller): Who,
    JsonBody(mut feedback): JsonBody<Feedback>,
) -> Reply<FeedbackTaken> {
    let subject = subject_of(&feedback)?;
    if let Some(name) = &mut feedback.skill {
        *name = catalog::visible(&shared, &caller, name)?.id.to_string();
    }
    let table = shared.pipeline.routing.table.load_full();
    let on_trial = table
        .releasing
        .iter()
        .filter(|id| feedback.skill.as_ref().is_none_or(|named| named == id.as_str()))
        .filter_map(|id| table.find(id.as_str()))
        .filter(|skill| {
            catalog::may_see(&shared, &caller, skill) && skill.is_in_trial(&caller, None)
        });

    let mut counted_for = Vec::new();
    for skill in on_trial {
        let Some(version) = side_of(&feedback, skill) else { continue };
        let is_first = |kind: &str| {
            let key = sha256(
                &[&caller.name, &subject, &skill.trial_tag(version), kind].map(str::as_bytes),
            );
            shared.counted_feedback.entry(key).or_insert(()).is_fresh()
        };
        if let Some(is_right) = feedback.right_skill.filter(|_| is_first("skill")) {
            skill.observe(version, |stats| stats.wrong_skill.note(!is_right));
        }
        if let Some(is_done) = feedback.task_completed.filter(|_| is_first("task")) {
            skill.observe(version, |stats| stats.task_failed.note(!is_done));
        }
        counted_for.push(RolloutSide { skill: skill.id.to_string(), version: version.clone() });
    }
    if let Some(log) = &shared.log {
        log.record_feedback(&caller, &feedback);
    }
    Ok(Json(FeedbackTaken { ok: true, counted_for }))
}
