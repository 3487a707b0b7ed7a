//! What all routers have seen of a canary or a shadow.

use skillway_pipeline::counters::canary_stats::Evidence;
use skillway_pipeline::table::Skill;
use skillway_registry::{Error, Registry, Shelf};

pub(super) fn shelf(registry: &Registry) -> Shelf<'_, Evidence> {
    registry.shelf("trials")
}

/// All routers' evidence about the trials that are on now, and the routers whose records are about none.
pub(crate) async fn gather(
    skill: &Skill,
    registry: &Registry,
    router: &str,
) -> Result<(Evidence, Vec<String>), Error> {
    let mut records = shelf(registry).under(skill.id.as_str()).await?;
    records.extend(skill.counters.canary_stats.seen_here().map(|own| (router.to_owned(), own)));
    let shadow = skill.release.as_ref().and_then(|release| release.shadow.as_ref());
    let shadow = shadow.map(|trial| trial.since_ms);
    let canary = skill.canary().map(|trial| trial.since_ms);
    let mut all = Evidence::default();
    let mut stale = Vec::new();
    for (router, record) in records {
        let of_canary = canary == Some(record.since_ms);
        let of_shadow = shadow == Some(record.shadow_since_ms);
        for (since_ms, step) in record.steps.iter().filter(|_| of_canary) {
            let sum = all.steps.entry(*since_ms).or_default();
            sum.stable.add(&step.stable);
            sum.canary.add(&step.canary);
        }
        if of_shadow {
            all.drift.merge(&record.drift);
        }
        // A record can also be ahead of this router's table.
        if !of_canary
            && !of_shadow
            && Some(record.since_ms.max(record.shadow_since_ms)) < canary.max(shadow)
        {
            stale.push(router);
        }
    }
    Ok((all, stale))
}
