//! Rollouts, their history, and overrides.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use skillway_contracts::{Selector, Version};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::config::Overrides;
use skillway_pipeline::table::Skill;
use skillway_registry::{Auto, Plan, Release, VersionState};

use crate::body;
use crate::refusal::{Refusal, Reply, bad_request, version_in};
use crate::releases::moves::{Asking, change_release, must_agree};
use crate::releases::report::full_report;
use crate::routes::{App, Who};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Move {
    to: Option<String>,
    percent: Option<u8>,
    /// `true`, or the settings that differ from the usual.
    auto: Option<Value>,
    #[serde(default)]
    force: bool,
    /// Ask consumers even though the change looks compatible.
    #[serde(default)]
    ask: bool,
    /// Why it goes ahead without consumers' consent.
    r#override: Option<String>,
    #[serde(default)]
    reason: String,
}

pub(crate) async fn show(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
) -> Reply {
    let skill = Skill::clone(&*shared.pipeline.find(&caller, &id)?);
    Ok(Json(full_report(&shared, caller, skill).await?))
}

pub(crate) async fn history(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
) -> Reply {
    // A skill whose every version is retired still has its history.
    let found = shared.pipeline.find(&caller, &id).map(|skill| skill.id.clone());
    let id = found
        .clone()
        .or_else(|failure| skillway_contracts::SkillId::parse(&id).map_err(|_| failure))?;
    let events = shared.registry.history(&id).await?;
    if events.is_empty() {
        found?;
    }
    Ok(Json(json!({"skill": id, "events": events})))
}

pub(crate) async fn change(
    State(shared): App,
    Extension(caller): Who,
    Path((id, action)): Path<(String, String)>,
    body: Body,
) -> Reply {
    let request: Move = body::json(body).await?;
    let skill = shared.pipeline.find(&caller, &id)?;
    if request.r#override.as_ref().is_some_and(|reason| reason.trim().is_empty()) {
        return Err(bad_request("an override needs its reason").into());
    }
    let asking = match action.as_str() {
        "start" => must_agree(&shared, &skill, &request.to()?, request.ask).await?,
        _ => Asking::default(),
    };
    let reason = request.r#override.as_ref().unwrap_or(&request.reason);
    let skill = change_release(&shared, &skill, |release| {
        let next = request.apply(&action, &skill, &release, &asking)?;
        check(&skill, &release, &next, request.force)?;
        Ok(next.by(&caller.name, reason))
    })
    .await?;
    tracing::info!("rollout of {}: {action}", skill.id);
    Ok(Json(full_report(&shared, caller, skill).await?))
}

impl Move {
    fn to(&self) -> Result<Version, Refusal> {
        Ok(version_in(self.to.as_deref().ok_or_else(|| bad_request("to is required"))?)?)
    }

    fn plan(&self) -> Result<Plan, Refusal> {
        match (self.percent, self.auto.as_ref().filter(|auto| **auto != false)) {
            (Some(percent), None) => Ok(Plan::Percent(percent)),
            (None, Some(Value::Bool(_))) => Ok(Plan::Auto(Auto::default())),
            (None, Some(auto)) => {
                let mut keys = auto.as_object().into_iter().flat_map(|keys| keys.keys());
                let is_known =
                    keys.all(|key| ["steps", "min_calls", "step_ms"].contains(&key.as_str()));
                match Auto::deserialize(auto)
                    .map_err(|error| bad_request(format!("auto: {error}")))?
                {
                    auto if is_known && auto.min_calls > 0 => Ok(Plan::Auto(auto)),
                    _ => {
                        Err(bad_request("auto takes steps, step_ms, and min_calls of 1 or more")
                            .into())
                    }
                }
            }
            _ => Err(bad_request("give either percent or auto").into()),
        }
    }

    fn apply(
        &self,
        action: &str,
        skill: &Skill,
        release: &Release,
        asking: &Asking,
    ) -> Result<Release, Refusal> {
        let now_ms = now_ms();
        let percent = || self.percent.ok_or_else(|| bad_request("percent is required"));
        let on_trial = release
            .canary
            .as_ref()
            .map(|it| &it.version)
            .or(release.held())
            .unwrap_or(&release.stable);
        if self.to.is_some()
            && ["set", "promote", "rollback"].contains(&action)
            && self.to()? != *on_trial
        {
            return Err(Refusal::conflict(
                format!("this is now about {on_trial}, and not {}", self.to()?),
                "See skillway rollout status.",
            ));
        }
        Ok(match action {
            "start" => {
                let to = self.to()?;
                // Those who were asked before this same rollout began are not asked again.
                let is_running = release.canary.as_ref().is_some_and(|canary| canary.version == to);
                let asked = if is_running { release.clone() } else { asking.open(release, &to)? };
                let asked =
                    if self.r#override.is_some() { asked.overriding(&to, now_ms) } else { asked };
                asked.start(to, self.plan()?, now_ms)?
            }
            "set" => release.set(percent()?, false, now_ms)?,
            "promote" => release.promote(now_ms)?,
            "rollback" => release.rollback(now_ms)?,
            "shadow" => {
                let to = release
                    .shadow
                    .as_ref()
                    .filter(|_| self.to.is_none())
                    .map_or_else(|| self.to(), |it| Ok(it.version.clone()))?;
                if percent()? > 0 {
                    may_shadow(skill, &to)?;
                }
                release.shadowing(to, percent()?, now_ms)?
            }
            _ => {
                return Err(
                    bad_request("the moves are start, set, promote, rollback and shadow").into()
                );
            }
        })
    }
}

fn may_shadow(skill: &Skill, to: &Version) -> Result<(), Refusal> {
    for number in [skill.stable(), to] {
        let version = skill
            .version(number)
            .ok_or_else(|| skill.no_such_version(Some(&Selector::Exact(number.clone()))))?;
        // A flow's effect is known only call by call, and each copy is checked then.
        if !version.published.compiled().is_ok_and(|compiled| {
            compiled.effect == skillway_contracts::model::Effect::Read || version.published.is_flow
        }) {
            return Err(Refusal::conflict(
                format!("{} {number} is not a read, so its calls must not be copied", skill.id),
                "Use a canary.",
            ));
        }
    }
    if to == skill.stable() {
        Err(skillway_registry::RolloutError::AlreadyStable(to.clone()).into())
    } else {
        Ok(())
    }
}

fn check(skill: &Skill, release: &Release, next: &Release, force: bool) -> Result<(), Refusal> {
    if skill.follows()
        && release.canary.is_none()
        && next.canary.as_ref().is_some_and(|canary| canary.version < *skill.stable())
    {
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
    if next.canary.is_none() && (release.canary.is_some() || next.stable != release.stable) {
        let stable = skill
            .version(&next.stable)
            .ok_or_else(|| skill.no_such_version(Some(&Selector::Exact(next.stable.clone()))))?;
        if (!stable.is_live() || *next.state_of(&next.stable) == VersionState::Draft) && !force {
            let detail = format!(
                "{} {} has no instance, so its calls would have nowhere to go",
                skill.id, next.stable
            );
            return Err(Refusal::conflict(detail, "Start one first, or pass --force."));
        }
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewOverrides {
    /// Null removes them.
    overrides: Value,
    #[serde(default)]
    reason: String,
}

pub(crate) async fn set_overrides(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
    body: Body,
) -> Reply {
    let NewOverrides { overrides, reason } = body::json(body).await?;
    let skill = shared.pipeline.find(&caller, &id)?;
    let overrides = Some(overrides).filter(|it| !it.is_null());
    if let Some(Err(error)) =
        overrides.as_ref().map(serde_path_to_error::deserialize::<_, Overrides>)
    {
        return Err(bad_request(format!("overrides: {error}")).into());
    }
    let detail = overrides.as_ref().map_or("removed".into(), Value::to_string);
    if detail.len() > 4096 {
        return Err(bad_request("overrides may take up to 4096 bytes").into());
    }
    let skill = change_release(&shared, &skill, |release| {
        let mut next = release
            .noting("settings", &release.stable, &detail, now_ms())
            .by(&caller.name, &reason);
        next.overrides.clone_from(&overrides);
        Ok(next)
    });
    Ok(Json(json!({"ok": true, "skill": skill.await?.id, "overrides": overrides})))
}
