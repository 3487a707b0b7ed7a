//! Writing an instance's offers, and taking them back.

use std::collections::HashMap;

use super::{Offering, Publisher};
use crate::records::encode;
use crate::store::{LeaseId, MAX_OPS, Op};
use crate::{Error, Key, Offer, OfferKey};

impl Publisher {
    fn offer_of(&self, Offering { contract, health, broken }: &Offering) -> (String, Offer) {
        let key = OfferKey {
            skill: contract.id().clone(),
            version: contract.version().clone(),
            build: self.options.build.clone(),
            publisher: self.id.clone(),
        };
        let verdict =
            self.verdicts.get(contract.digest()).cloned().unwrap_or(Ok(contract.digest().into()));
        let refusal = verdict.as_ref().err().map(|refusal| format!("not published: {refusal}"));
        let offer = Offer {
            address: self.address.clone(),
            digest: verdict.unwrap_or_else(|_| contract.digest().into()),
            health: health.clone(),
            refused: broken.clone().or(refusal),
            sole_since_ms: (contract.spec().replicas == Some(false)).then_some(self.started_ms),
            started_ms: self.options.build.is_some().then_some(self.started_ms),
            leaving: false,
        };
        (Key::Offer(key).to_string(), offer)
    }

    pub(super) async fn write_offers(
        &mut self,
        lease: LeaseId,
        wanted: &[Offering],
    ) -> Result<(), Error> {
        let mut offers: HashMap<String, Offer> =
            wanted.iter().map(|it| self.offer_of(it)).collect();
        let gone: Vec<String> =
            self.written.keys().filter(|key| !offers.contains_key(*key)).cloned().collect();
        offers.extend(
            gone.iter()
                .map(|key| (key.clone(), Offer { leaving: true, ..self.written[key].0.clone() })),
        );
        offers.retain(|key, offer| {
            self.written.get(key).is_none_or(|(written, certain)| !certain || written != offer)
        });

        for batch in Vec::from_iter(offers).chunks(MAX_OPS) {
            self.written
                .extend(batch.iter().map(|(key, offer)| (key.clone(), (offer.clone(), false))));
            let puts = batch.iter().map(|(key, offer)| Op::put(key, encode(offer), Some(lease)));
            self.store.commit(Vec::new(), puts.collect()).await?;
            self.written
                .extend(batch.iter().map(|(key, offer)| (key.clone(), (offer.clone(), true))));
        }
        for batch in gone.chunks(MAX_OPS) {
            self.store.commit(Vec::new(), batch.iter().cloned().map(Op::Delete).collect()).await?;
            batch.iter().for_each(|key| drop(self.written.remove(key)));
        }
        Ok(())
    }
}
