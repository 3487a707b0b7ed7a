//! Moves releases on when nobody is at the keyboard.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use skillway_pipeline::clock::now_ms;
use skillway_pipeline::counters::canary_stats::Evidence;
use skillway_registry::{Error, Release, ReleaseId};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::consumers::ByReview;
use super::judge::judge;
use super::subject::Subject;
use super::{amend, evidence, notices, upkeep};
use crate::api::releases::Decision;
use crate::state::RouterState;

const TICK: Duration = Duration::from_secs(1);
/// What no router acts on is shared only every so many ticks.
const SLOW_TICKS: u64 = 5;

/// Each release has tasks of its own, so that a slow webhook or a long log delays no verdict.
pub async fn run(shared: Arc<RouterState>) {
    let _upkeep = AbortOnDropHandle::new(tokio::spawn(upkeep::run(shared.clone())));
    let mut controlled: HashMap<ReleaseId, [AbortOnDropHandle<()>; 2]> = HashMap::new();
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

fn subject_now(shared: &RouterState, id: &ReleaseId) -> Option<Subject> {
    Subject::find(&shared.pipeline.routing.table.load(), id)
}

async fn control_reviews(shared: Arc<RouterState>, id: ReleaseId) {
    for tick in 0.. {
        if let Some(subject) = subject_now(&shared, &id) {
            let release = &subject.release;
            // Whatever fails here is tried again at the next tick.
            if tick % SLOW_TICKS == 0
                && !release.reviews.is_empty()
                && let Ok(consumers) = ByReview::of(&shared, &subject).await
            {
                let _ = amend(&shared, &subject, |release| Some(consumers.ask_newcomers(release)))
                    .await;
            }
            if release.proceed(now_ms()).is_some() {
                let _ = amend(&shared, &subject, |release| release.proceed(now_ms())).await;
            }
            for (label, review) in &release.reviews {
                let _ = notices::count_impact(&shared, &subject, label, review).await;
                let _ = notices::deliver(&shared, &subject, label, review).await;
            }
        }
        sleep(TICK).await;
    }
}

async fn control_rollout(shared: Arc<RouterState>, id: ReleaseId) {
    let mut published = BTreeMap::new();
    for tick in 0.. {
        sleep(TICK).await;
        let Some(subject) = subject_now(&shared, &id) else { continue };
        let is_auto = subject.release.canary.as_ref().is_some_and(|canary| canary.auto.is_some());
        if (is_auto || tick % SLOW_TICKS == 0)
            && let Err(error) = judge_and_move(&shared, &subject, &mut published).await
        {
            tracing::debug!(release = %id, %error, "cannot judge the rollout");
        }
    }
}

async fn judge_and_move(
    shared: &Arc<RouterState>,
    subject: &Subject,
    published: &mut BTreeMap<String, Evidence>,
) -> Result<(), Error> {
    evidence::share(shared, subject, published).await?;
    let gathered = evidence::gather(shared, subject).await?;
    gathered.remove_stale(shared).await?;
    let Some(canary) = &subject.release.canary else { return Ok(()) };
    let Some(auto) = &canary.auto else { return Ok(()) };
    let trial = canary.clone();
    let judging = shared.off_the_call_path(move |_| judge(&gathered.by_skill, &trial, now_ms()));
    let Some(verdict) = judging.await.ok().filter(|verdict| verdict.decision != Decision::Hold)
    else {
        return Ok(());
    };

    let next_step = auto.steps.iter().find(|step| **step > canary.percent);
    let next = |release: &Release| match (verdict.decision, next_step) {
        (Decision::RollBack, _) => {
            release.rollback(now_ms()).ok().filter(|next| subject.can_serve_under(next))
        }
        (Decision::Advance, Some(step)) => release.set(*step, true, now_ms()).ok(),
        (Decision::Advance, None) if subject.is_running(&canary.version) => {
            release.promote(now_ms()).ok()
        }
        _ => None,
    };
    // The verdict is about this very step, which another router or an operator may have ended.
    let is_same_step = |release: &&Release| release.canary.as_ref() == Some(canary);
    let move_on = |release: &Release| {
        Some(next(Some(release).filter(is_same_step)?)?.by("router", &verdict.why))
    };
    if amend(shared, subject, move_on).await?.canary.as_ref() != Some(canary) {
        let decision = verdict.decision;
        tracing::info!(release = %subject.id, ?decision, why = verdict.why, "a step of an automatic rollout has ended");
    }
    Ok(())
}
