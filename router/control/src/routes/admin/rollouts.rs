//! Rollouts, their history, and overrides.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use serde_json::Value;
use skillway_contracts::model::Effect;
use skillway_contracts::{SkillId, Version};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::config::Overrides;
use skillway_pipeline::outcome::Failure;
use skillway_pipeline::table::Skill;
use skillway_registry::{Auto, Plan, Release, RolloutError, VersionState};

use crate::api::releases::{
    AutoPlan, AutoSettings, History, Move, NewOverrides, OverridesSet, RolloutReport,
};
use crate::refusal::{Refusal, Reply, bad_request, version_in};
use crate::releases::moves::{Asking, change_release, check_override, must_agree};
use crate::releases::report::full_report;
use crate::routes::extract::{App, JsonBody, Who};

const MAX_OVERRIDES_BYTES: usize = 4096;

pub(crate) async fn show(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
) -> Reply<RolloutReport> {
    let skill = Skill::clone(&*shared.pipeline.find(&caller, &id)?);
    Ok(Json(full_report(&shared, caller, skill).await?))
}

pub(crate) async fn history(
    State(shared): App,
    Extension(caller): Who,
    Path(name): Path<String>,
) -> Reply<History> {
    // A skill whose every version is retired still has its history.
    let found = shared.pipeline.find(&caller, &name).map(|skill| skill.id.clone());
    let id = found.clone().or_else(|failure| SkillId::parse(&name).map_err(|_| failure))?;
    let events = shared.registry.history(&id).await?;
    if events.is_empty() {
        found?;
    }
    Ok(Json(History { skill: id.to_string(), events }))
}

pub(crate) async fn change(
    State(shared): App,
    Extension(caller): Who,
    Path((id, action)): Path<(String, String)>,
    JsonBody(request): JsonBody<Move>,
) -> Reply<RolloutReport> {
    let skill = shared.pipeline.find(&caller, &id)?;
    check_override(request.r#override.as_deref())?;
    let asking = if action == "start" {
        must_agree(&shared, &skill, &version_of(&request)?, request.ask).await?
    } else {
        Asking::default()
    };
    let reason = request.r#override.as_ref().unwrap_or(&request.reason);
    let record = |release: Release| {
        let next = apply(&request, &action, &skill, &release, &asking)?;
        check_not_undone_by_following(&skill, &release, &next)?;
        check_stable_can_serve(&skill, &release, &next, request.force)?;
        Ok(next.by(&caller.name, reason))
    };
    let skill = change_release(&shared, &skill, record).await?;
    tracing::info!(skill = %skill.id, %action, "a rollout was moved");
    Ok(Json(full_report(&shared, caller, skill).await?))
}

fn version_of(request: &Move) -> Result<Version, Failure> {
    version_in(request.to.as_deref().ok_or_else(|| bad_request("to is required"))?)
}

fn percent_of(request: &Move) -> Result<u8, Failure> {
    request.percent.ok_or_else(|| bad_request("percent is required"))
}

fn plan_of(request: &Move) -> Result<Plan, Failure> {
    let settings = match (request.percent, request.auto.clone()) {
        (Some(percent), None | Some(AutoPlan::Usual(false))) => return Ok(Plan::Percent(percent)),
        (None, Some(AutoPlan::Usual(true))) => AutoSettings::default(),
        (None, Some(AutoPlan::Settings(settings))) => settings,
        _ => return Err(bad_request("give either percent or auto")),
    };
    let mut auto = Auto::default();
    auto.steps = settings.steps.unwrap_or(auto.steps);
    auto.min_calls = settings.min_calls.unwrap_or(auto.min_calls);
    auto.step_ms = settings.step_ms.unwrap_or(auto.step_ms);
    if auto.min_calls == 0 {
        return Err(bad_request("auto takes steps, step_ms, and min_calls of 1 or more"));
    }
    Ok(Plan::Auto(auto))
}

fn apply(
    request: &Move,
    action: &str,
    skill: &Skill,
    release: &Release,
    asking: &Asking,
) -> Result<Release, Refusal> {
    if ["set", "promote", "rollback"].contains(&action) && request.to.is_some() {
        check_is_about(release, &version_of(request)?)?;
    }
    Ok(match action {
        "start" => start(request, release, asking)?,
        "set" => release.set(percent_of(request)?, false, now_ms())?,
        "promote" => release.promote(now_ms())?,
        "rollback" => release.rollback(now_ms())?,
        "shadow" => shadow(request, skill, release)?,
        _ => {
            return Err(
                bad_request("the moves are start, set, promote, rollback and shadow").into()
            );
        }
    })
}

fn check_is_about(release: &Release, expected: &Version) -> Result<(), Refusal> {
    let canary = release.canary.as_ref().map(|it| &it.version);
    let on_trial = canary.or(release.held()).unwrap_or(&release.stable);
    if on_trial != expected {
        let detail = format!("this is now about {on_trial}, and not {expected}");
        return Err(Refusal::conflict(detail, "See skillway rollout status."));
    }
    Ok(())
}

fn start(request: &Move, release: &Release, asking: &Asking) -> Result<Release, Refusal> {
    let to = version_of(request)?;
    // Those who were asked before this same rollout began are not asked again.
    let is_running = release.canary.as_ref().is_some_and(|canary| canary.version == to);
    let mut next = if is_running { release.clone() } else { asking.open(release, &to)? };
    if request.r#override.is_some() {
        next = next.overriding(&to, now_ms());
    }
    Ok(next.start(to, plan_of(request)?, now_ms())?)
}

fn shadow(request: &Move, skill: &Skill, release: &Release) -> Result<Release, Refusal> {
    let to = match &release.shadow {
        Some(running) if request.to.is_none() => running.version.clone(),
        _ => version_of(request)?,
    };
    let percent = percent_of(request)?;
    if percent > 0 {
        check_may_be_copied(skill, skill.stable())?;
        check_may_be_copied(skill, &to)?;
        if to == *skill.stable() {
            return Err(RolloutError::AlreadyStable(to).into());
        }
    }
    Ok(release.shadowing(to, percent, now_ms())?)
}

fn check_may_be_copied(skill: &Skill, number: &Version) -> Result<(), Refusal> {
    let published = &skill.exact_version(number)?.published;
    // A flow's effect is known only call by call, and each copy is checked then.
    if !published.compiled().is_ok_and(|it| it.effect == Effect::Read || published.is_flow) {
        let detail =
            format!("{} {number} is not a read, so its calls must not be copied", skill.id);
        return Err(Refusal::conflict(detail, "Use a canary."));
    }
    Ok(())
}

fn check_not_undone_by_following(
    skill: &Skill,
    release: &Release,
    next: &Release,
) -> Result<(), Refusal> {
    let starts_lower = release.canary.is_none()
        && next.canary.as_ref().is_some_and(|it| it.version < *skill.stable());
    if skill.follows() && starts_lower {
        let detail = format!(
            "{} follows its highest live version, {}, which would undo this rollout",
            skill.id,
            skill.stable()
        );
        return Err(Refusal::conflict(
            detail,
            "Stop that version, or change the skill's release setting.",
        ));
    }
    Ok(())
}

fn check_stable_can_serve(
    skill: &Skill,
    release: &Release,
    next: &Release,
    force: bool,
) -> Result<(), Refusal> {
    let moves_calls_to_stable =
        next.canary.is_none() && (release.canary.is_some() || next.stable != release.stable);
    if !moves_calls_to_stable {
        return Ok(());
    }
    let can_serve = skill.exact_version(&next.stable)?.is_live()
        && *next.state_of(&next.stable) != VersionState::Draft;
    if !can_serve && !force {
        let detail = format!(
            "{} {} has no instance, so its calls would have nowhere to go",
            skill.id, next.stable
        );
        return Err(Refusal::conflict(detail, "Start one first, or pass --force."));
    }
    Ok(())
}

pub(crate) async fn set_overrides(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
    JsonBody(request): JsonBody<NewOverrides>,
) -> Reply<OverridesSet> {
    let NewOverrides { overrides, reason } = request;
    let skill = shared.pipeline.find(&caller, &id)?;
    let stored = Some(&overrides).filter(|it| !it.is_null());
    if let Some(key) = Overrides::ONLY_IN_THE_FILE.iter().find(|key| overrides.get(key).is_some()) {
        let detail = format!(
            "{key} cannot be overridden here; set it in the contract, or in the config file under [skills.\"PATTERN\"]"
        );
        return Err(bad_request(detail).into());
    }
    if let Some(Err(error)) = stored.map(serde_path_to_error::deserialize::<_, Overrides>) {
        return Err(bad_request(format!("overrides: {error}")).into());
    }
    let detail = stored.map_or("removed".into(), Value::to_string);
    if detail.len() > MAX_OVERRIDES_BYTES {
        return Err(
            bad_request(format!("overrides may take up to {MAX_OVERRIDES_BYTES} bytes")).into()
        );
    }
    let record = |release: Release| {
        let mut next = release.noting("settings", &release.stable, &detail, now_ms());
        next.overrides = stored.cloned();
        Ok(next.by(&caller.name, &reason))
    };
    change_release(&shared, &skill, record).await?;
    Ok(Json(OverridesSet { ok: true, skill: skill.id.to_string(), overrides }))
}
