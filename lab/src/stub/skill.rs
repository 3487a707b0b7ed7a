//! A stub for a whole skill. It keeps the skill's contract, so that its guards and fallbacks still hold.

use std::sync::Arc;

use serde_json::json;
use skillway_contracts::{Contract, SkillId};
use skillway_worker::{Call, Health, Skill, SkillError};

use super::{Answer, Failure, Running, Stub};

pub(super) fn check(answer: &Answer) -> Result<(), &'static str> {
    if answer.status.is_some() || answer.body.is_some() || !answer.headers.is_empty() {
        return Err("status, headers and body are for an endpoint; give its number under endpoint");
    }
    let kinds = [answer.result.is_some(), answer.error.is_some(), answer.fail.is_some()];
    if kinds.into_iter().filter(|is_given| *is_given).count() != 1 {
        return Err("an answer needs one of result, error and fail");
    }
    Ok(())
}

/// For a skill that the folder does not have. A misspelt name must not pass for one, and leave the real skill
/// to be called.
pub(crate) fn made_up_contract(stub: &Stub) -> Result<Contract, String> {
    let effect = stub
        .effect
        .ok_or("the folder has no such skill; if it is served elsewhere, state its effect")?;
    let id = SkillId::parse(&stub.skill).map_err(|error| error.to_string())?;
    let version = stub.version.as_deref().unwrap_or("1.0.0");
    let document =
        json!({"domain": id.domain(), "name": id.name(), "version": version, "effect": effect});
    Contract::from_value(document).map_err(|error| error.to_string())
}

pub(crate) fn stand_in_for(real: &Contract, running: Arc<Running>) -> Result<Skill, String> {
    let mut document = real.to_value();
    document["effect"] = json!(real.effect());
    // With the same content, the real skill would be taken for a replica, and get calls too.
    document["description"] = format!("A stub for {}.", real.digest()).into();
    if let Some(keys) = document.as_object_mut() {
        keys.retain(|key, _| key != "endpoints" && key != "flow");
    }
    let contract = Contract::from_value(document).map_err(|error| error.to_string())?;
    let is_down = running.stub.is_down();
    let skill = Skill::raw(&contract, move |call| serve(running.clone(), call));
    Ok(if is_down { skill.health(async || Health::unavailable("its stub is down")) } else { skill })
}

async fn serve(running: Arc<Running>, call: Call) -> Result<Vec<u8>, SkillError> {
    let answer = running.answer_to(serde_json::from_slice(call.arguments())?).await;
    if answer.fail == Some(Failure::Hang) {
        call.cancelled().await;
    }
    let detail = answer.detail.unwrap_or_else(|| "as its stub says".into());
    match (answer.result, answer.error) {
        (Some(result), _) => Ok(result.to_string().into()),
        (_, Some(code)) => Err(SkillError::new(code, detail)),
        (None, None) => Err(SkillError::fault(detail)),
    }
}
