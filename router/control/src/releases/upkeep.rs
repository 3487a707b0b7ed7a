//! Keeps deployments' records in order: which build stands in, and which builds are forgotten.
//!
//! Every router does it. They come to the same writes, and only the first changes anything.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use skillway_contracts::SkillId;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::table::{Deployment, Table};
use skillway_registry::{Build, Error, Label, Release};
use tokio::time::sleep;

use super::amend;
use super::subject::Subject;
use crate::market;
use crate::state::RouterState;

const EVERY: Duration = Duration::from_millis(500);
/// The newest builds that neither run nor have a part in the release.
const IDLE_BUILDS_KEPT: usize = 10;
/// These are barred even after their contracts have been forgotten.
const MAX_ROLLED_BACK: usize = 100;

pub(super) async fn run(shared: Arc<RouterState>) {
    loop {
        sleep(EVERY).await;
        if !shared.pipeline.routing.freshness.borrow().is_up() {
            continue;
        }
        let names: Vec<String> =
            shared.pipeline.routing.table.load().deployments.keys().cloned().collect();
        for name in names {
            // Loaded anew each time, so that nothing is forgotten by an old table.
            let table = shared.pipeline.routing.table.load_full();
            if let Some(deployment) = table.deployments.get(&name)
                && let Err(error) = tend(&shared, &table, deployment).await
            {
                tracing::debug!(deployment = name, %error, "cannot tidy a deployment's records");
            }
        }
    }
}

async fn tend(
    shared: &RouterState,
    table: &Table,
    deployment: &Arc<Deployment>,
) -> Result<(), Error> {
    let tidied = |release: &Release| {
        let mut next = release.clone();
        if release.stable == deployment.release.stable
            && release.stand_in == deployment.release.stand_in
            && let Some(stand_in) = deployment.stand_in()
        {
            next.introduced_by = introducers(deployment, release, stand_in);
            next.stand_in = Some(stand_in.clone());
        }
        next.rolled_back.drain(..release.rolled_back.len().saturating_sub(MAX_ROLLED_BACK));
        (next != *release).then(|| next.touched(now_ms()))
    };
    if tidied(&deployment.release).is_some() {
        amend(shared, &Subject::deployment(table, deployment), tidied).await?;
    }
    forget_old_builds(shared, table, deployment).await
}

/// For each skill that `stand_in` has and stable lacks, the first stand-in to have had it.
fn introducers(
    deployment: &Deployment,
    release: &Release,
    stand_in: &Label,
) -> BTreeMap<String, Label> {
    let skills = deployment.builds.get(stand_in).into_iter().flat_map(|it| it.contracts.keys());
    let introducer = |skill: &SkillId| {
        let first = release
            .introduced_by
            .get(skill.as_str())
            .filter(|it| !release.rolled_back.contains(it));
        (skill.to_string(), first.unwrap_or(stand_in).clone())
    };
    skills.filter(|skill| !deployment.has_skill(&release.stable, skill)).map(introducer).collect()
}

async fn forget_old_builds(
    shared: &RouterState,
    table: &Table,
    deployment: &Deployment,
) -> Result<(), Error> {
    let mut idle: Vec<_> =
        deployment.builds.iter().filter(|(id, _)| !deployment.uses(id)).collect();
    idle.sort_by_key(|(_, build)| Reverse(build.published_ms));
    let mut by_contract = BTreeMap::<_, Vec<Build>>::new();
    for (id, state) in idle.into_iter().skip(IDLE_BUILDS_KEPT) {
        for (skill, versions) in &state.contracts {
            for version in versions {
                by_contract
                    .entry((skill, version))
                    .or_default()
                    .extend(Build::new(&deployment.name, id.as_str()));
            }
        }
    }
    for ((skill, version), builds) in by_contract {
        if let Some(skill) = table.find(skill.as_str()) {
            market::note_served(&shared.registry, skill).await?;
        }
        shared.registry.forget_builds(skill, version, &builds).await?;
    }
    Ok(())
}
