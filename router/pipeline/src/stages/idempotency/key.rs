//! The keys of a request: the one that its caller sent, and those that follow from its arguments.

use std::time::Duration;

use skillway_callstore::{Owner, Ticket};
use skillway_contracts::SkillId;
use skillway_contracts::guards::KeyRule;
use skillway_contracts::json::{digest_by_value, sha256};
use tokio::time::Instant;

use crate::call::Call;
use crate::outcome::{Code, Failure};
use crate::stages::Pipeline;
use crate::stages::target::{SkillRequest, Target};

pub(in crate::stages) struct Key {
    pub(in crate::stages) digest: String,
    /// A digest of the arguments as they were checked.
    pub(super) arguments: String,
    pub(super) source: Source,
}

pub(super) enum Source {
    /// `Idempotency-Key`, or a resume token. `as_sent` is a digest of the arguments before their repairs.
    Header { as_sent: String },
    /// `made_of` names the arguments, and never holds their values.
    Derived { window: Duration, made_of: String },
}

impl Key {
    pub(super) fn is_derived(&self) -> bool {
        matches!(self.source, Source::Derived { .. })
    }

    fn window(&self) -> Option<Duration> {
        match self.source {
            Source::Derived { window, .. } => Some(window),
            Source::Header { .. } => None,
        }
    }

    pub(super) fn ticket(&self, call: &Call, deadline: Instant) -> Ticket {
        let time_left = deadline.saturating_duration_since(Instant::now());
        let ticket_of = |owner| {
            Ticket::new(&self.digest, &call.id(), owner, &self.arguments, time_left)
                .held_by(call.unique_name())
        };
        let owner = call.caller.as_owner();
        match &self.source {
            Source::Header { as_sent } => ticket_of(owner).sent_as(as_sent),
            Source::Derived { window, .. } => {
                // Under `per: skill`, the key itself does not tell callers apart.
                let digest = sha256(&[call.caller.name.as_bytes(), owner.digest.as_bytes()]);
                let ticket = ticket_of(Owner { digest, ..owner });
                ticket.keep_for(*window);
                ticket
            }
        }
    }
}

impl Pipeline {
    /// In the order in which every call claims them, so that no two wait for each other.
    pub(in crate::stages) fn derive_keys(
        &self,
        call: &Call,
        request: &SkillRequest,
        target: &Target,
    ) -> Result<Vec<Key>, Failure> {
        // A repeat may come after a rename, or after its rollback.
        let mut ids = vec![&target.skill.id];
        ids.extend(self.routing.table.load().inherited_ids(&target.skill));
        let mut keys = Vec::new();
        for contract in target.guarding_contracts()? {
            if contract.requires_key && call.options.idempotency_key.is_none() {
                let detail =
                    format!("{} takes only calls that have an Idempotency-Key", target.skill.id);
                let hint = "Send the call again with an Idempotency-Key that is new for this order. If you cannot set one, tell the user.";
                return Err(Failure::new(Code::InvalidParameters, detail).hint(hint));
            }
            for rule in &contract.key_rules {
                for id in &ids {
                    keys.push(derive(call, request, target, rule, id)?);
                }
            }
        }
        keys.sort_by(|a, b| (&a.digest, b.window()).cmp(&(&b.digest, a.window())));
        keys.dedup_by(|later, first| later.digest == first.digest);
        Ok(keys)
    }
}

fn derive(
    call: &Call,
    request: &SkillRequest,
    target: &Target,
    rule: &KeyRule,
    skill: &SkillId,
) -> Result<Key, Failure> {
    let unreadable =
        |error: serde_json::Error| Failure::new(Code::InvalidParameters, error.to_string());
    let mut values = target.with_input(call, |scope| rule.derive(scope)).map_err(unreadable)?;
    // Only then, since a new default must not give a repeat of all the arguments another key.
    if values.is_err() {
        values = target.with_whole_input(call, |scope| rule.derive(scope)).map_err(unreadable)?;
    }
    let values = values.map_err(|lacking| {
        let detail = format!(
            "{lacking} is required, since it tells one call to {} from another",
            request.skill
        );
        Failure::new(Code::InvalidParameters, detail)
    })?;
    let caller = &call.caller;
    let [name, owner] = if rule.is_per_skill { ["", ""] } else { [&*caller.name, &*caller.owner] };
    Ok(Key {
        digest: sha256(&["derived", name, owner, skill.as_str(), &values].map(str::as_bytes)),
        arguments: digest_by_value(&target.arguments).map_err(unreadable)?,
        source: Source::Derived { window: rule.window, made_of: rule.describe() },
    })
}
