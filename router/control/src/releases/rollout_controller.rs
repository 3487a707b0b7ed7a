//! Moves releases on when nobody is at the keyboard.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use skillway_contracts::SkillId;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::counters::canary_stats::Evidence;
use skillway_pipeline::table::Skill;
use skillway_registry::{Canary, Error, Release};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::judge::judge;
use super::{amend, consumers, evidence, notices};
use crate::api::releases::Decision;
use crate::state::RouterState;

const TICK: Duration = Duration::from_secs(1);
/// What no router acts on is shared only every so many ticks.
const SLOW_TICKS: u64 = 5;

/// Each skill has tasks of its own, so that a slow webhook or a long log delays no verdict.
pub async fn run(shared: Arc<RouterState>) {
    let mut controlled: HashMap<SkillId, [AbortOnDropHandle<()>; 2]> = HashMap::new();
    loop {
        let releasing = shared.pipeline.routing.table.load().releasing.clone();
        controlled.retain(|id, _| releasing.contains(id));
        for id in releasing {
            let start = || {
                [
                    tokio::spawn(control_rollout(shared.clone(), id.clone())),
                    tokio::spawn(control_reviews(shared.clone(), id.clone())),
                ]
                .map(AbortOnDropHandle::new)
            };
            controlled.entry(id.clone()).or_insert_with(start);
        }
        sleep(TICK / 4).await;
    }
}

async fn control_reviews(shared: Arc<RouterState>, id: SkillId) {
    for tick in 0.. {
        if let Some((skill, release)) = shared
            .pipeline
            .skill(id.as_str())
            .and_then(|skill| Some((skill.clone(), skill.release.clone()?)))
        {
            // Whatever fails here is tried again at the next tick.
            if tick % SLOW_TICKS == 0
                && !release.reviews.is_empty()
                && let Ok(all) = consumers::of(&shared, &skill).await
            {
                let _ =
                    amend(&shared, &skill, |release| Some(release.ask_newcomers(&all, now_ms())))
                        .await;
            }
            if release.proceed(now_ms()).is_some() {
                let _ = amend(&shared, &skill, |release| release.proceed(now_ms())).await;
            }
            for (version, review) in &release.reviews {
                let _ = notices::count_impact(&shared, &skill, version, review).await;
                let _ = notices::deliver(&shared, &skill, version, review).await;
            }
        }
        sleep(TICK).await;
    }
}

async fn control_rollout(shared: Arc<RouterState>, id: SkillId) {
    let mut published = None;
    for tick in 0.. {
        sleep(TICK).await;
        let Some(skill) = shared.pipeline.skill(id.as_str()) else { continue };
        let is_auto = skill.canary().is_some_and(|canary| canary.auto.is_some());
        if (is_auto || tick % SLOW_TICKS == 0)
            && let Err(error) = judge_and_move(&shared, &skill, &mut published).await
        {
            tracing::debug!(skill = %id, %error, "cannot judge the rollout");
        }
    }
}

async fn judge_and_move(
    shared: &RouterState,
    skill: &Skill,
    published: &mut Option<Evidence>,
) -> Result<(), Error> {
    let shelf = evidence::shelf(&shared.registry);
    let seen = skill.counters.canary_stats.seen_here();
    if seen != *published {
        shelf.put(&format!("{}/{}", skill.id, shared.id), seen.as_ref()).await?;
        *published = seen;
    }
    let (evidence, stale) = evidence::gather(skill, &shared.registry, &shared.id).await?;
    for router in stale.into_iter().filter(|router| *router != shared.id) {
        shelf.put(&format!("{}/{router}", skill.id), None).await?;
    }
    let Some((canary, auto)) =
        skill.canary().and_then(|canary| Some((canary, canary.auto.as_ref()?)))
    else {
        return Ok(());
    };
    let verdict = judge(&evidence, canary, now_ms());
    let is_live = |number: &skillway_contracts::Version| {
        skill.version(number).is_some_and(|version| version.is_live())
    };
    let next = |release: &Release| match (
        verdict.decision,
        auto.steps.iter().find(|step| **step > canary.percent),
    ) {
        (Decision::RollBack, _) if is_live(skill.stable()) => release.rollback(now_ms()).ok(),
        (Decision::Advance, Some(step)) => release.set(*step, true, now_ms()).ok(),
        (Decision::Advance, None) if is_live(&canary.version) => release.promote(now_ms()).ok(),
        _ => None,
    };
    if verdict.decision != Decision::Hold {
        // The verdict is about this very step, which another router or an operator may have ended.
        let is_same =
            |release: &&Release| release.canary.as_ref().is_some_and(|now: &Canary| now == canary);
        amend(shared, skill, |release| {
            Some(next(Some(release).filter(is_same)?)?.by("router", &verdict.why))
        })
        .await?;
    }
    Ok(())
}
