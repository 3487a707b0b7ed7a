//! Versions and builds that have been published, and take no traffic.

use std::sync::Arc;

use skillway_pipeline::table::{BuildState, Deployment, Skill, SkillVersion, Table};
use skillway_registry::{Label, Release, ReleaseId};

use crate::api::status::Unreleased;

pub(crate) fn all(table: &Table) -> Vec<Unreleased> {
    let builds = table.deployments.values().flat_map(|deployment| of_deployment(deployment));
    let versions = table
        .skills()
        .into_iter()
        .filter(|skill| skill.deployment.is_none())
        .flat_map(|skill| of_skill(skill));
    builds.chain(versions).collect()
}

fn describe(id: &ReleaseId, release: &Release, label: &Label, instances: usize) -> Unreleased {
    Unreleased {
        name: id.with(label),
        instances,
        rolled_back: release.rolled_back.contains(label),
        has_problems: false,
        command: id.start_command(label, 10),
    }
}

fn of_deployment(deployment: &Deployment) -> Vec<Unreleased> {
    let release = &deployment.release;
    let canary = release.canary.as_ref().map(|canary| &canary.version);
    // The previous one is left running on purpose, for a rollback.
    let with_a_part = [
        Some(&release.stable),
        canary,
        release.held(),
        release.previous.as_ref(),
        deployment.stand_in(),
    ];
    let waiting = deployment
        .builds
        .iter()
        .filter(|(id, build)| !build.instances.is_empty() && !with_a_part.contains(&Some(id)));
    let describe_build = |(id, build): (&Label, &BuildState)| Unreleased {
        has_problems: !build.problems.is_empty(),
        ..describe(&deployment.id(), release, id, build.instances.len())
    };
    waiting.map(describe_build).collect()
}

fn of_skill(skill: &Skill) -> Vec<Unreleased> {
    let Some(release) = skill.release.as_ref().filter(|_| skill.versions.len() > 1) else {
        return Vec::new();
    };
    let stand_in = skill.stand_in().map(|it| &it.version.label);
    let with_a_part = [skill.canary().map(|canary| &canary.version), release.held(), stand_in];
    // An older version is left running on purpose, for callers who pin it. A flow never stops being live.
    let is_waiting = |it: &&Arc<SkillVersion>| {
        let is_given_up = skill.is_rolled_back(it) && it.replicas.is_empty();
        it.number > *skill.stable()
            && it.is_live()
            && !is_given_up
            && !skill.is_draft(it)
            && !with_a_part.contains(&Some(&it.label))
    };
    let waiting = skill.own_versions().filter(is_waiting);
    waiting
        .map(|it| describe(&skill.routing_release_id(), release, &it.label, it.replicas.len()))
        .collect()
}
