//! Turns what the units provide into final contracts: completed, versioned, and checked together.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use skillway_contracts::text::list;
use skillway_contracts::{Contract, Lock, flows};
use skillway_worker::{Skill, SkillError};

use crate::folder::LockFile;
use crate::http_skill;
use crate::unit::{Provided, State};

/// What a folder offers at one moment.
#[derive(Default)]
#[non_exhaustive]
pub struct Inventory {
    /// The skills to serve.
    pub skills: Vec<Skill>,
    /// Their contracts, in the same order.
    pub contracts: Vec<Contract>,
    /// The names of the files or servers that they come from, in the same order.
    pub sources: Vec<String>,
    /// The names of those that have come up after a save, since the last inventory.
    pub reloaded: Vec<String>,
    /// By the name of a file, server or skill, why it is not being served as written.
    pub problems: BTreeMap<String, String>,
    /// The names among those that are only still starting.
    pub starting: BTreeSet<String>,
    /// The contracts that `skills.lock` did not have, with the versions that they got, or would get.
    pub new_to_lock: Vec<Contract>,
}

/// The skill of a contract that needs no code.
#[derive(Clone)]
pub(super) struct Served(Skill);

impl Served {
    pub(super) fn by_itself(contract: &Contract) -> Option<Self> {
        if contract.spec().flow.is_some() {
            // It is served only so that it gets published.
            return Some(Self(Skill::raw(contract, async |_| {
                Err(SkillError::fault("a flow runs in the router").not_started())
            })));
        }
        let checker = contract.compile().ok().filter(|_| !contract.spec().endpoints.is_empty())?;
        Some(Self(http_skill::build(contract, checker)))
    }
}

#[derive(Default)]
pub(super) struct Gathering {
    inventory: Inventory,
    ready: Vec<(String, Contract, Skill)>,
    provided: Vec<(String, Provided)>,
    /// Contract files with nothing to run: each completes the function or tool that has its id.
    overlays: Vec<(String, Contract)>,
    /// Some unit has not said what it provides.
    is_incomplete: bool,
}

impl Gathering {
    pub(super) fn new(is_incomplete: bool) -> Self {
        Self { is_incomplete, ..Self::default() }
    }

    pub(super) fn problem(&mut self, name: String, problem: impl ToString) {
        self.inventory.problems.entry(name).or_insert_with(|| problem.to_string());
    }

    pub(super) fn contract(&mut self, name: String, contract: &Contract, served: Option<Served>) {
        match served {
            Some(Served(skill)) => self.ready.push((name, contract.clone(), skill)),
            None => self.overlays.push((name, contract.clone())),
        }
    }

    pub(super) fn unit(&mut self, name: String, state: State) {
        self.inventory.starting.extend((!state.is_settled).then(|| name.clone()));
        state.trouble.into_iter().for_each(|trouble| self.problem(name.clone(), trouble));
        for (id, reason) in state.refused {
            self.problem(id, format!("from {name}: {reason}"));
        }
        self.is_incomplete |= state.provides.is_none();
        self.provided
            .extend(state.provides.into_iter().flatten().map(|provided| (name.clone(), provided)));
    }

    pub(super) fn finish(mut self, lock: &mut LockFile) -> Inventory {
        let mut generated = self.complete();
        let restricted: BTreeSet<String> = generated
            .iter()
            .filter(|(_, contract, _)| is_restricted(contract))
            .map(|(_, contract, _)| contract.id().domain().into())
            .collect();
        generated.retain(|(_, contract, provided)| {
            !(provided.needs_open_domain && restricted.contains(contract.id().domain()))
        });
        let trouble = match lock.assign(generated.iter_mut().map(|(_, contract, _)| contract)) {
            Ok(new) => {
                self.inventory.new_to_lock = new;
                let unversioned = generated
                    .iter()
                    .filter(|(_, contract, _)| *contract.version() == Lock::UNVERSIONED);
                let ids = list(unversioned.map(|(_, contract, _)| contract.id()), 10);
                (!ids.is_empty())
                    .then(|| format!("it is out of date, so these are not served: {ids}"))
            }
            Err(problem) => {
                Some(format!("{problem}. Skills that take their version from it are not served"))
            }
        };
        if let Some(trouble) = trouble {
            self.problem("skills.lock".into(), trouble);
        }
        generated.retain(|(_, contract, _)| *contract.version() != Lock::UNVERSIONED);
        let bound = generated
            .into_iter()
            .map(|(name, contract, provided)| (name, (provided.bind)(&contract), contract));
        self.ready.extend(bound.map(|(name, skill, contract)| (name, contract, skill)));

        let ready = std::mem::take(&mut self.ready);
        let all: Vec<&Contract> = ready.iter().map(|(_, contract, _)| contract).collect();
        let mut owners = BTreeMap::new();
        for (name, contract, skill) in &ready {
            let (id, version) = (contract.id(), contract.version());
            let twice = owners
                .get(&(id, version))
                .map(|owner| format!("{id} {version} is already defined by {owner}"));
            match twice.or_else(|| flows::flaw(contract, &all)) {
                Some(problem) => self.problem(name.clone(), problem),
                None => {
                    owners.insert((id, version), name);
                    self.inventory.contracts.push(contract.clone());
                    self.inventory.sources.push(name.clone());
                    self.inventory.skills.push(skill.clone());
                }
            }
        }
        self.inventory
    }

    /// The contracts of what the units provide, with the overlays applied.
    fn complete(&mut self) -> Vec<(String, Contract, Provided)> {
        let (mut complete, mut unused) =
            (Vec::<(String, Contract, Provided)>::new(), self.overlays.clone());
        for (unit, provided) in std::mem::take(&mut self.provided) {
            let mut document = provided.versioned_document();
            let id = provided.id();
            if let Some(keys) = document.as_object_mut()
                && let Some(index) =
                    unused.iter().position(|(_, overlay)| overlay.id().as_str() == id)
            {
                let (file, overlay) = unused.remove(index);
                let stated = overlay.to_value();
                // Every function says `write` unless its author has said otherwise.
                let own = &provided.document["effect"];
                if own != "write"
                    && stated.get("effect").is_some_and(|effect| effect != own)
                    && provided.document.get("x-mcp").is_none()
                {
                    self.problem(
                        file.clone(),
                        format!(
                            "its effect is in force, but {unit} says {own}; change one of them"
                        ),
                    );
                }
                if !same_arguments(&stated, &provided.document) {
                    self.problem(file, format!("its input_schema is in force, but names other arguments than {unit} takes; update it, or remove it to follow the code"));
                }
                keys.extend(
                    stated
                        .as_object()
                        .into_iter()
                        .flatten()
                        .map(|(key, value)| (key.clone(), value.clone())),
                );
            }
            match Contract::from_value(document)
                .and_then(|contract| contract.compile().map(|_| contract))
            {
                // Both would get versions from the lock, and pass for each other's successors.
                Ok(contract) => match complete.iter().find(|(_, other, _)| {
                    (other.id(), other.version()) == (contract.id(), contract.version())
                }) {
                    Some((owner, ..)) => {
                        self.problem(unit, format!("{id} is already defined by {owner}"))
                    }
                    None => complete.push((unit, contract, provided)),
                },
                Err(error) => self.problem(id, format!("from {unit}: {error}")),
            }
        }
        for (file, overlay) in
            unused.into_iter().filter(|_| !self.is_incomplete).collect::<Vec<_>>()
        {
            self.problem(
                file,
                format!(
                    "it has no endpoints or flow, and no function or tool in the folder is {}",
                    overlay.id()
                ),
            );
        }
        complete
    }
}

fn is_restricted(contract: &Contract) -> bool {
    let spec = contract.spec();
    !spec.injected.is_empty() || !spec.permissions.scopes.is_empty()
}

fn same_arguments(stated: &Value, generated: &Value) -> bool {
    let names = |contract: &Value| {
        Some(
            contract["input_schema"]["properties"]
                .as_object()?
                .keys()
                .filter(|name| {
                    !stated["injected"]
                        .as_array()
                        .is_some_and(|hidden| hidden.iter().any(|it| it == *name))
                })
                .cloned()
                .collect::<BTreeSet<_>>(),
        )
    };
    names(stated).zip(names(generated)).is_none_or(|(stated, generated)| stated == generated)
}
