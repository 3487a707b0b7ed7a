//! `POST /v1/feedback`: what only the caller can know, for canaries and for failure mining.

use axum::body::Body;
use axum::extract::State;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;
use skillway_contracts::Version;
use skillway_contracts::json::sha256;
use skillway_pipeline::table::{Canary, Skill};

use super::{App, Who};
use crate::refusal::{Reply, bad_request};
use crate::{body, catalog};

const MAX_TEXT_BYTES: usize = 500;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Feedback {
    call_id: Option<String>,
    #[serde(alias = "session_id")]
    session: Option<String>,
    /// Without it, feedback on a session counts for every skill that has a canary.
    skill: Option<String>,
    right_skill: Option<bool>,
    task_completed: Option<bool>,
}

impl Feedback {
    /// The side of the skill's trial that this is about.
    fn side<'a>(&self, skill: &'a Skill) -> Option<&'a Version> {
        let sides = [&skill.canary()?.version, skill.stable()];
        match (&self.call_id, &self.session) {
            (Some(id), _) => sides.into_iter().find(|side| id.ends_with(&skill.trial_tag(side))),
            (_, session) => Some(
                sides
                    [usize::from(skill.canary_for(Canary::BySession(session.as_ref()?)).is_none())],
            ),
        }
    }
}

pub(super) async fn take(State(shared): App, Extension(caller): Who, body: Body) -> Reply {
    let mut feedback: Feedback = body::json(body).await?;
    let Some(subject) = feedback.call_id.clone().or(feedback.session.clone()) else {
        return Err(bad_request("give call_id or session").into());
    };
    if feedback.right_skill.or(feedback.task_completed).is_none() {
        return Err(
            bad_request("give right_skill, task_completed or both, as true or false").into()
        );
    }
    if [&feedback.call_id, &feedback.session]
        .into_iter()
        .flatten()
        .any(|text| text.len() > MAX_TEXT_BYTES)
    {
        return Err(bad_request(format!(
            "call_id and session may have up to {MAX_TEXT_BYTES} bytes"
        ))
        .into());
    }
    feedback.skill = feedback
        .skill
        .map(|name| catalog::visible(&shared, &caller, &name).map(|skill| skill.id.to_string()))
        .transpose()?;

    let table = shared.pipeline.routing.table.load_full();
    let mut counted = Vec::new();
    let named = table
        .releasing
        .iter()
        .filter(|id| feedback.skill.as_ref().is_none_or(|named| named == id.as_str()));
    for skill in named.filter_map(|id| table.find(id.as_str())).filter(|skill| {
        catalog::may_see(&shared, &caller, skill) && skill.is_in_trial(&caller, None)
    }) {
        let Some(version) = feedback.side(skill) else { continue };
        let once = |kind: &str, is_good: Option<bool>| {
            let key = sha256(
                &[&caller.name, &subject, &skill.trial_tag(version), kind].map(str::as_bytes),
            );
            is_good.filter(|_| shared.counted_feedback.entry(key).or_insert(()).is_fresh())
        };
        let right_skill = once("skill", feedback.right_skill);
        let task_completed = once("task", feedback.task_completed);
        skill.observe(version, |side| {
            right_skill.inspect(|is_right| side.wrong_skill.note(!is_right));
            task_completed.inspect(|is_done| side.task_failed.note(!is_done));
        });
        counted.push(json!({"skill": skill.id, "version": version}));
    }
    for log in &shared.log {
        log.record_feedback(&caller.name, &feedback);
    }
    Ok(Json(json!({"ok": true, "counted_for": counted})))
}
