//! A router for one scenario alone, so that no key, cached result or stub of it reaches another.
//!
//! The folder's own worker is behind it, listed after the stubs' workers. A registry keeps the first content that
//! it gets for a version, so the real skill is refused wherever a stub has taken its place.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};
use skillway_client::Client;
use skillway_contracts::Contract;
use skillway_worker::{Options, Serving, Skill, Worker};
use tempfile::TempDir;

use super::{CLOSED_BREAKERS, Instance, Process, Rig, Router, Setup, start_worker};
use crate::stub::{Running, Stub, endpoint, in_force, skill};
use crate::{Error, all_contracts_on, contract_in, items};

pub(crate) struct Stage {
    router: Router,
    stubs: Vec<Arc<Running>>,
    _skills: Serving,
    _endpoints: Option<Endpoints>,
}

/// A worker for the HTTP skills whose sources are stubs.
struct Endpoints {
    address: String,
    _servers: Vec<endpoint::Server>,
    _worker: Process,
    _folder: TempDir,
}

impl Stage {
    pub(crate) fn client(&self) -> &Client {
        &self.router.client
    }

    pub(crate) fn approver(&self) -> &Client {
        &self.router.approver
    }

    /// What is wrong with the calls that its stubs have got.
    pub(crate) fn judge_stubs(&self) -> Result<(), String> {
        self.stubs.iter().try_for_each(|stub| stub.judge())
    }
}

/// What takes the place of the stubbed skills.
#[derive(Default)]
struct Replacements {
    ids: Vec<String>,
    whole_skills: Vec<Skill>,
    /// Each with the stubs for its endpoints.
    http_skills: Vec<(Contract, Vec<Arc<Running>>)>,
}

impl Replacements {
    fn add(&mut self, contract: Contract, running: Arc<Running>) -> Result<(), String> {
        self.ids.push(contract.id().to_string());
        if running.stub.endpoint.is_none() {
            self.whole_skills.push(skill::stand_in_for(&contract, running)?);
            return Ok(());
        }
        match self.http_skills.iter_mut().find(|(it, _)| it.digest() == contract.digest()) {
            Some((_, stubs)) => stubs.push(running),
            None => self.http_skills.push((contract, vec![running])),
        }
        Ok(())
    }
}

impl Rig {
    pub(crate) async fn stage(&self, stubs: &[Stub]) -> Result<Stage, Error> {
        let instance = self.instances.first().ok_or("a running fleet has no stubs".to_owned())?;
        let stubs = self.start_stubs(stubs).await?;
        let mut replacements = Replacements::default();
        for running in &stubs {
            for contract in self.versions_for(&running.stub).await? {
                replacements.add(contract, running.clone())?;
            }
        }
        let Replacements { ids, whole_skills, http_skills } = replacements;
        let skills = serve(whole_skills, &instance.token).await?;
        let endpoints = if http_skills.is_empty() {
            None
        } else {
            Some(Endpoints::start(instance, http_skills).await?)
        };

        let mut workers = vec![skills.address()];
        workers.extend(endpoints.iter().map(|it| it.address.as_str()));
        workers.push(&instance.wire.address);
        let config = super::router_config(
            &[self.caller.clone(), self.approver().await?],
            "",
            CLOSED_BREAKERS,
        );
        let router = Router::start(&instance.setup, &instance.token, &config, &workers).await?;
        for id in ids {
            check_is_not_served_by(&router.client, &id, &instance.wire.address).await?;
        }
        Ok(Stage { router, stubs, _skills: skills, _endpoints: endpoints })
    }

    async fn start_stubs(&self, stubs: &[Stub]) -> Result<Vec<Arc<Running>>, String> {
        let mut by_id = stubs.to_vec();
        for stub in &mut by_id {
            let versions =
                self.versions_for(stub).await.map_err(|cause| format!("{stub}: {cause}"))?;
            if let Some(contract) = versions.first() {
                stub.skill = contract.id().to_string();
            }
        }
        Ok(in_force(by_id)?.iter().map(|stub| Running::new(stub).into()).collect())
    }

    /// A caller who may answer any of the folder's approvals, as an entry of the config file.
    async fn approver(&self) -> Result<Value, Error> {
        let contracts = all_contracts_on(&self.client).await?;
        let approvals = contracts.iter().filter_map(|contract| contract.spec().approval.as_ref());
        let scopes = BTreeSet::from_iter(approvals.filter_map(|approval| approval.scope.as_ref()));
        Ok(json!({"name": "approver", "key_env": "APPROVER_KEY", "admin": true, "scopes": scopes}))
    }

    /// The contracts that `stub` is about.
    async fn versions_for(&self, stub: &Stub) -> Result<Vec<Contract>, String> {
        let found = match self.client.skill(&stub.skill).await {
            Err(skillway_client::Error::Refused { .. }) if stub.endpoint.is_none() => {
                return Ok(vec![skill::made_up_contract(stub)?]);
            }
            found => found.map_err(|error| error.to_string())?,
        };
        let contracts =
            items(&found["versions"]).iter().map(contract_in).collect::<Result<Vec<_>, _>>();
        let contracts = contracts.map_err(|error| error.to_string())?;
        let most = contracts.iter().map(|it| it.spec().endpoints.len()).max().unwrap_or(0);
        match stub.endpoint {
            Some(_) if most == 0 => {
                Err("that is no HTTP skill; leave out endpoint to replace all of it".into())
            }
            Some(number) if !(1..=most).contains(&number) => {
                Err(format!("its endpoints are 1 to {most}"))
            }
            _ => Ok(contracts),
        }
    }
}

async fn serve(skills: Vec<Skill>, token: &str) -> Result<Serving, String> {
    let mut options = Options::default();
    options.listen = "127.0.0.1:0".into();
    options.worker_token = Some(token.into());
    let worker = skills.into_iter().fold(Worker::new(), Worker::skill);
    worker.serve(&options).await.map_err(|error| error.to_string())
}

/// A test that is meant to reach no backend must not reach one by a slip of ours.
async fn check_is_not_served_by(client: &Client, id: &str, real_worker: &str) -> Result<(), Error> {
    let skill = client.skill(id).await?;
    let mut instances = items(&skill["versions"]).iter().flat_map(|it| items(&it["instances"]));
    if instances.any(|instance| instance["address"] == real_worker) {
        return Err(format!("a stub could not take the place of {id}").into());
    }
    Ok(())
}

impl Endpoints {
    async fn start(
        real: &Instance,
        skills: Vec<(Contract, Vec<Arc<Running>>)>,
    ) -> Result<Self, Error> {
        let folder = TempDir::new()?;
        let mut servers = Vec::new();
        for (contract, stubs) in skills {
            let mut document = contract.to_value();
            let endpoints = document.get_mut("endpoints").and_then(Value::as_array_mut);
            for (number, endpoint) in (1..).zip(endpoints.into_iter().flatten()) {
                let stub = stubs.iter().find(|it| it.stub.endpoint == Some(number));
                let server = endpoint::Server::start(stub.cloned())?;
                server.take_over(endpoint);
                servers.push(server);
            }
            let file = folder.path().join(format!("{}.contract.json", contract.digest()));
            std::fs::write(file, document.to_string())?;
        }
        let setup = Setup { dir: folder.path().into(), is_sealed: true, ..real.setup.clone() };
        let (worker, address) = start_worker(&setup, &real.token).await?;
        Ok(Self { address, _servers: servers, _worker: worker, _folder: folder })
    }
}
