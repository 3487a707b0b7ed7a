//! The processes that serve one program, and the choice among them.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use skillway_proto::v1::{self as wire, Status};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::connection::{Connection, Name};

pub(super) struct Pool(Mutex<Vec<Member>>);

/// A place in the pool, which one run of the child after another fills.
#[derive(Default)]
pub(super) struct Member {
    /// `None` while no run serves.
    pub(super) connection: Option<Arc<Connection>>,
    /// `None` while it does not answer.
    pub(super) health: Option<HashMap<Name, wire::Health>>,
    /// What it serves.
    outline: Outline,
    /// Each call under way holds a clone of its skill's.
    calls_by_skill: HashMap<Name, Arc<()>>,
}

/// Each skill's id, version and effect. The rest may differ from process to process, as a default of the time does.
pub(super) type Outline = Vec<[String; 3]>;

/// How a skill stands in the member that is best for it.
pub(super) enum Standing<'a> {
    NotRunning,
    NotAnswering,
    /// The member's probe reply leaves it out.
    NotListed,
    Reported(&'a wire::Health),
}

/// A member that has been given a call.
pub(super) struct Chosen {
    pub(super) index: usize,
    pub(super) connection: Arc<Connection>,
    _counted: (TaskTrackerToken, Arc<()>),
}

impl Pool {
    pub(super) fn new(size: usize) -> Self {
        Self(Mutex::new(std::iter::repeat_with(Member::default).take(size).collect()))
    }

    pub(super) fn members(&self) -> MutexGuard<'_, Vec<Member>> {
        self.0.lock()
    }

    /// Puts a run in its place. Members that serve something else, since the file has changed, are taken out.
    pub(super) fn join(
        &self,
        index: usize,
        connection: Arc<Connection>,
        health: Option<HashMap<Name, wire::Health>>,
        outline: Outline,
    ) {
        let mut members = self.members();
        for outdated in members.iter_mut().filter(|member| member.outline != outline) {
            *outdated = Member::default();
        }
        members[index] =
            Member { connection: Some(connection), health, outline, ..Member::default() };
    }

    pub(super) fn is_whole(&self) -> bool {
        self.members().iter().all(|member| member.connection.is_some())
    }

    /// Whether any member but the one at `index` serves.
    pub(super) fn has_other_than(&self, index: usize) -> bool {
        let members = self.members();
        members.iter().enumerate().any(|(at, member)| at != index && member.connection.is_some())
    }

    /// The calls to `name` that all members together take at once. 0 if none has said.
    pub(super) fn max_concurrency(&self, name: &Name) -> usize {
        let members = self.members();
        let stated = members.iter().find_map(|member| member.health.as_ref()?.get(name));
        stated.map_or(0, |health| health.max_concurrency as usize * members.len())
    }

    pub(super) fn with_standing<T>(&self, name: &Name, read: impl FnOnce(Standing) -> T) -> T {
        let members = self.members();
        let best = members.iter().map(|member| member.standing(name)).min_by_key(Standing::rank);
        read(best.unwrap_or(Standing::NotRunning))
    }

    /// Of the members in which `name` is healthiest and has room, the one with the fewest calls.
    pub(super) fn choose(&self, name: &Name) -> Option<Chosen> {
        let mut members = self.members();
        let merit = |(index, member): (usize, &Member)| {
            let calls = member.connection.as_ref()?.calls.len();
            Some((member.standing(name).rank(), member.is_full(name), calls, index))
        };
        let (.., index) = members.iter().enumerate().filter_map(merit).min()?;
        let member = &mut members[index];
        let connection = member.connection.clone()?;
        let of_skill = member.calls_by_skill.entry(name.clone()).or_default().clone();
        // Counted under the lock, so that a run which is being replaced either waits for this call or never gets it.
        Some(Chosen { index, _counted: (connection.calls.token(), of_skill), connection })
    }

    /// Takes what a member has said in a reply, which is newer than its last probe.
    pub(super) fn note(&self, chosen: &Chosen, name: &Name, health: &wire::Health) {
        let member = &mut self.members()[chosen.index];
        let is_same_run =
            member.connection.as_ref().is_some_and(|it| Arc::ptr_eq(it, &chosen.connection));
        if is_same_run && let Some(all) = &mut member.health {
            all.insert(name.clone(), health.clone());
        }
    }
}

impl Member {
    fn is_full(&self, name: &Name) -> bool {
        let calls = self.calls_by_skill.get(name).map_or(0, |count| Arc::strong_count(count) - 1);
        let Standing::Reported(health) = self.standing(name) else { return false };
        health.max_concurrency > 0 && calls >= health.max_concurrency as usize
    }

    fn standing(&self, name: &Name) -> Standing<'_> {
        match (&self.connection, &self.health) {
            (None, _) => Standing::NotRunning,
            (Some(_), None) => Standing::NotAnswering,
            (Some(_), Some(all)) => all.get(name).map_or(Standing::NotListed, Standing::Reported),
        }
    }
}

impl Standing<'_> {
    /// The lowest is the best.
    fn rank(&self) -> u8 {
        match self {
            Self::Reported(health) if health.status() == Status::Healthy => 0,
            Self::Reported(health) if health.status() == Status::Degraded => 1,
            Self::Reported(_) | Self::NotListed => 2,
            Self::NotAnswering => 3,
            Self::NotRunning => 4,
        }
    }
}
