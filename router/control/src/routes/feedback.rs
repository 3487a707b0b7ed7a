//! `POST /v1/feedback`: what only the caller can know, for canaries and for failure mining.

use axum::extract::State;
use axum::{Extension, Json};
use skillway_pipeline::outcome::Failure;
use skillway_pipeline::table::{Draw, Placement, Skill};

use super::extract::{App, JsonBody, Who};
use crate::api::calls::{Feedback, FeedbackTaken, RolloutSide};
use crate::catalog;
use crate::refusal::{Reply, bad_request};
use crate::releases::subject::Subject;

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

/// Whether it is about the skill's canary. `None` if it is about neither side.
fn is_about_canary(feedback: &Feedback, skill: &Skill) -> Option<bool> {
    if let Some(id) = &feedback.call_id {
        return [true, false]
            .into_iter()
            .find(|is_canary| id.ends_with(&skill.trial_tag(*is_canary)));
    }
    Some(skill.is_on_canary(Placement {
        draw: Draw::BySession(feedback.session.as_ref()?),
        ..Placement::default()
    }))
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
    let placement = Placement { caller: &caller.name, ..Placement::default() };
    let skills_on_trial = |released: Subject| {
        let Subject { id, skills, .. } = released;
        skills.into_iter().filter(move |skill| {
            skill.routing_release_id() == id && skill.is_in_trial(None, placement)
        })
    };
    let on_trial = Subject::releasing(&table)
        .flat_map(skills_on_trial)
        .filter(|skill| feedback.skill.as_ref().is_none_or(|named| named == skill.id.as_str()))
        .filter(|skill| catalog::may_see(&shared, &caller, skill));

    let mut counted_for = Vec::new();
    for skill in on_trial {
        let Some(is_canary) = is_about_canary(&feedback, &skill) else { continue };
        let Some(version) =
            (if is_canary { skill.canary_version() } else { skill.stable_version() })
        else {
            continue;
        };
        let is_first = |kind: &str| {
            let key = caller.private_digest(&[&subject, &skill.trial_tag(is_canary), kind]);
            shared.counted_feedback.entry(key).or_insert(()).is_fresh()
        };
        if let Some(is_right) = feedback.right_skill.filter(|_| is_first("skill")) {
            skill.observe(is_canary, &caller.name, |stats| stats.wrong_skill.note(!is_right));
        }
        if let Some(is_done) = feedback.task_completed.filter(|_| is_first("task")) {
            skill.observe(is_canary, &caller.name, |stats| stats.task_failed.note(!is_done));
        }
        counted_for.push(RolloutSide {
            skill: skill.id.to_string(),
            version: version.number.clone(),
            build: version.build_label(),
        });
    }
    if let Some(log) = &shared.log {
        log.record_feedback(&caller, &feedback);
    }
    Ok(Json(FeedbackTaken { ok: true, counted_for }))
}
