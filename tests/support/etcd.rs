//! A real etcd cluster, whose members can be stopped, restarted and wiped.

use std::process::Command;
use std::time::Duration;

use etcd_client::{Client, ConnectOptions, GetOptions};
use tempfile::TempDir;

use super::process::Process;
use super::router::metric;
use super::{free_address, until};

pub(crate) struct Etcd {
    pub(crate) members: Vec<Member>,
}

pub(crate) struct Member {
    pub(crate) address: String,
    pub(crate) process: Option<Process>,
    peer: String,
    namespace: Option<String>,
    data: TempDir,
}

impl Member {
    pub(crate) fn at(address: String, peer: String, namespace: Option<String>) -> Self {
        Self { address, process: None, peer, namespace, data: TempDir::new().unwrap() }
    }

    pub(crate) async fn client(&self) -> Client {
        Client::connect(
            [&self.address],
            Some(ConnectOptions::new().with_timeout(Duration::from_secs(2))),
        )
        .await
        .unwrap()
    }
}

impl Etcd {
    pub(crate) async fn start(size: usize) -> Self {
        Self::of((0..size).map(|_| Member::at(free_address(), free_address(), None)).collect())
            .await
    }

    pub(crate) async fn of(members: Vec<Member>) -> Self {
        let mut etcd = Self { members };
        etcd.resume().await;
        etcd
    }

    pub(crate) fn urls(&self) -> String {
        self.members
            .iter()
            .map(|member| format!("http://{}", member.address))
            .collect::<Vec<_>>()
            .join(",")
    }

    /// Starts the members that are not running, and waits until all can serve.
    pub(crate) async fn resume(&mut self) {
        let cluster: Vec<String> = self
            .members
            .iter()
            .enumerate()
            .map(|(n, member)| format!("m{n}=http://{}", member.peer))
            .collect();
        for (n, member) in
            self.members.iter_mut().enumerate().filter(|(_, member)| member.process.is_none())
        {
            let (client, peer) =
                (format!("http://{}", member.address), format!("http://{}", member.peer));
            let mut command = Command::new(if member.namespace.is_some() { "ip" } else { "etcd" });
            command.args(
                member.namespace.iter().flat_map(|namespace| ["netns", "exec", namespace, "etcd"]),
            );
            command
                .args(["--name", &format!("m{n}"), "--initial-cluster", &cluster.join(",")])
                .arg("--data-dir")
                .arg(member.data.path());
            command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
            member.process = Some(Process::spawn(command.args([
                "--listen-peer-urls",
                &peer,
                "--initial-advertise-peer-urls",
                &peer,
            ])));
        }
        for member in &self.members {
            until("etcd serves", async || member.client().await.get("/", None).await.is_ok()).await;
        }
    }

    pub(crate) fn stop(&mut self) {
        self.members.iter_mut().for_each(|member| member.process = None);
    }

    /// Stops it and throws its data away.
    pub(crate) fn wipe(&mut self) {
        self.stop();
        self.members.iter_mut().for_each(|member| member.data = TempDir::new().unwrap());
    }

    pub(crate) async fn leader(&self) -> usize {
        loop {
            for (n, member) in
                self.members.iter().enumerate().filter(|(_, member)| member.process.is_some())
            {
                if member
                    .client()
                    .await
                    .status()
                    .await
                    .is_ok_and(|status| status.leader() == status.header().unwrap().member_id())
                {
                    return n;
                }
            }
        }
    }

    /// It rises with every write.
    pub(crate) async fn revision(&self) -> i64 {
        let reply = self.members[0].client().await.get("/", None).await.unwrap();
        reply.header().unwrap().revision()
    }

    async fn metric(&self, name: &str) -> f64 {
        metric(&format!("http://{}", self.members[0].address), &format!("{name} ")).await
    }

    pub(crate) async fn leases(&self) -> usize {
        let granted = self.metric("etcd_debugging_lease_granted_total").await;
        (granted - self.metric("etcd_debugging_lease_revoked_total").await) as usize
    }

    /// Puts and deletes so far.
    pub(crate) async fn key_writes(&self) -> f64 {
        self.metric("etcd_mvcc_put_total").await + self.metric("etcd_mvcc_delete_total").await
    }

    pub(crate) async fn bytes_in_use(&self) -> f64 {
        self.metric("etcd_mvcc_db_total_size_in_use_in_bytes").await
    }

    /// Every stored key that has `part` in it, with its value and lease.
    pub(crate) async fn records(&self, part: &str) -> Vec<(String, String, i64)> {
        let member = self.members.iter().find(|member| member.process.is_some()).unwrap();
        let Ok(reply) = member.client().await.get("/", Some(GetOptions::new().with_prefix())).await
        else {
            return Vec::new();
        };
        let record = |pair: &etcd_client::KeyValue| {
            (pair.key_str().unwrap().to_owned(), pair.value_str().unwrap().to_owned(), pair.lease())
        };
        reply.kvs().iter().map(record).filter(|record| record.0.contains(part)).collect()
    }
}
