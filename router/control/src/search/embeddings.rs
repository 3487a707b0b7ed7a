//! Vectors for skills and queries, from an OpenAI-compatible endpoint. Without them search goes by words.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::json;
use skillway_contracts::SkillId;
use skillway_contracts::search::passage;
use skillway_contracts::text::clip;
use skillway_pipeline::config::{EmbeddingsConfig, variable};
use skillway_pipeline::table::{Published, Routing};
use skillway_pipeline::webhook;

const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(5);
const BATCH: usize = 32;
const MAX_TEXT_BYTES: usize = 2000;
const MAX_REPLY_BYTES: usize = 16 << 20;

pub struct Embeddings {
    url: reqwest::Url,
    model: String,
    key: Option<String>,
    /// Each skill's vector, of length 1, and the digest of the contract that it was made from.
    vectors: RwLock<HashMap<SkillId, (String, Vec<f32>)>>,
}

#[derive(Deserialize)]
struct Reply {
    data: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Embeddings {
    pub fn new(config: &EmbeddingsConfig) -> Result<Arc<Self>, String> {
        let url = format!(
            "{}/embeddings",
            config.url.trim_end_matches('/').trim_end_matches("/embeddings")
        );
        let url: reqwest::Url =
            url.parse().map_err(|_| "embeddings.url must look like https://HOST/v1")?;
        let key = |name: &String| variable("embeddings.key_env", name);
        Ok(Arc::new(Self {
            url,
            model: config.model.clone(),
            key: config.key_env.as_ref().map(key).transpose()?,
            vectors: RwLock::default(),
        }))
    }

    async fn embed(&self, texts: &[String], within: Duration) -> Result<Vec<Vec<f32>>, String> {
        let texts: Vec<_> = texts.iter().map(|text| clip(text, MAX_TEXT_BYTES)).collect();
        let request = webhook::client()?
            .post(self.url.clone())
            .timeout(within)
            .header("content-type", "application/json");
        let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key));
        let request = request.body(json!({"model": self.model, "input": texts}).to_string());
        let body = webhook::read(request, MAX_REPLY_BYTES).await?;
        let reply = serde_json::from_slice::<Reply>(&body)
            .ok()
            .filter(|reply| reply.data.len() == texts.len());
        let mut items = reply.ok_or("its reply does not hold one embedding for each text")?.data;
        items.sort_by_key(|item| item.index);
        let unit = |Item { embedding, .. }| {
            let length =
                embedding.iter().map(|part| part * part).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
            embedding.iter().map(|part| part / length).collect()
        };
        Ok(items.into_iter().map(unit).collect())
    }

    pub(super) async fn of_query(&self, words: &str) -> Option<Vec<f32>> {
        let vectors = self.embed(&[words.into()], QUERY_TIMEOUT).await;
        vectors
            .inspect_err(|error| {
                tracing::warn!(
                    %error, "searching by words alone, since the embeddings endpoint failed"
                )
            })
            .ok()?
            .pop()
    }

    pub(super) fn similarities(
        &self,
        query: &[f32],
        keep: impl Fn(&SkillId) -> bool,
    ) -> Vec<(SkillId, f32)> {
        let cosine = |vector: &[f32]| vector.iter().zip(query).map(|(a, b)| a * b).sum();
        self.vectors
            .read()
            .iter()
            .filter(|(id, _)| keep(id))
            .map(|(id, (_, vector))| (id.clone(), cosine(vector)))
            .collect()
    }

    pub fn count(&self) -> usize {
        self.vectors.read().len()
    }

    /// Embeds each skill when it appears or changes.
    pub async fn follow(self: Arc<Self>, routing: Arc<Routing>) {
        let mut done = None;
        loop {
            routing.listing_changed(done).await;
            let table = routing.table.load_full();
            let all: Vec<Arc<Published>> = table
                .skills()
                .into_iter()
                .filter_map(|skill| skill.shown(Default::default()))
                .collect();
            match self.catch_up(all).await {
                Ok(()) => done = Some(table.fingerprint()),
                Err(error) => {
                    tracing::warn!(%error, "the embeddings endpoint failed");
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    async fn catch_up(&self, mut all: Vec<Arc<Published>>) -> Result<(), String> {
        let present: HashSet<SkillId> =
            all.iter().map(|published| published.stored.skill.clone()).collect();
        self.vectors.write().retain(|id, _| present.contains(id));
        all.retain(|published| {
            self.vectors
                .read()
                .get(&published.stored.skill)
                .is_none_or(|known| known.0 != published.stored.digest)
        });
        for batch in all.chunks(BATCH) {
            let stored = || batch.iter().map(|published| &published.stored);
            let texts: Vec<String> = stored()
                .map(|stored| {
                    passage(
                        &stored.skill,
                        &serde_json::from_str(stored.text.get()).unwrap_or_default(),
                    )
                })
                .collect();
            let vectors = self.embed(&texts, BATCH_TIMEOUT).await?;
            self.vectors.write().extend(
                stored().zip(vectors).map(|(stored, vector)| {
                    (stored.skill.clone(), (stored.digest.clone(), vector))
                }),
            );
        }
        Ok(())
    }
}
