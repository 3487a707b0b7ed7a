//! Search over the table: by words, and with an embeddings endpoint also by meaning.

mod embeddings;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

pub use embeddings::Embeddings;
use parking_lot::{RwLock, RwLockWriteGuard};
use skillway_contracts::SkillId;
use skillway_contracts::search::{Index, fuse};
use skillway_pipeline::table::{Placement, Table};

/// The index catches up with the table when someone searches, so that a router which nobody searches
/// pays nothing for it.
#[derive(Default)]
pub struct SearchIndex {
    indexed: RwLock<Indexed>,
    pub embeddings: Option<Arc<Embeddings>>,
}

#[derive(Default)]
struct Indexed {
    index: Index,
    table: Weak<Table>,
    /// Until then, it stands for later tables too.
    fresh_until: Option<Instant>,
    digests: HashMap<SkillId, String>,
}

pub struct Question {
    words: String,
    vector: Option<Vec<f32>>,
}

impl SearchIndex {
    pub fn new(embeddings: Option<Arc<Embeddings>>) -> Self {
        Self { indexed: RwLock::default(), embeddings }
    }

    pub(crate) async fn question(&self, words: String) -> Question {
        let vector = match &self.embeddings {
            Some(embeddings) => embeddings.of_query(&words).await,
            None => None,
        };
        Question { words, vector }
    }

    pub fn search(
        &self,
        table: &Arc<Table>,
        question: &Question,
        limit: usize,
        keep: impl Fn(&SkillId) -> bool,
    ) -> Vec<(SkillId, f32)> {
        let mut indexed = self.indexed.read();
        if indexed.is_behind(table) {
            drop(indexed);
            let mut stale = self.indexed.write();
            if stale.is_behind(table) {
                stale.catch_up(table);
            }
            indexed = RwLockWriteGuard::downgrade(stale);
        }

        let Some((embeddings, vector)) = self.embeddings.as_ref().zip(question.vector.as_ref())
        else {
            return indexed.index.search(&question.words, limit, &keep);
        };
        let by_meaning =
            embeddings.similarities(vector, |id| keep(id) && indexed.digests.contains_key(id));
        fuse(indexed.index.search(&question.words, usize::MAX, &keep), by_meaning, limit)
    }
}

impl Indexed {
    fn is_behind(&self, table: &Arc<Table>) -> bool {
        self.table.as_ptr() != Arc::as_ptr(table)
            && self.fresh_until.is_none_or(|until| Instant::now() >= until)
    }

    fn catch_up(&mut self, table: &Arc<Table>) {
        let mut before = std::mem::take(&mut self.digests);
        for published in
            table.skills().into_iter().filter_map(|skill| skill.shown(Placement::default()))
        {
            let stored = &published.stored;
            if before.remove(&stored.skill).as_ref() != Some(&stored.digest) {
                self.index.insert(&stored.skill, &published.document());
            }
            self.digests.insert(stored.skill.clone(), stored.digest.clone());
        }
        for gone in before.keys() {
            self.index.remove(gone);
        }
        self.table = Arc::downgrade(table);
        self.fresh_until = Some(Instant::now() + table.scan_interval());
    }
}
