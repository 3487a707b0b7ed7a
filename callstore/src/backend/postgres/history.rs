//! The table of the fleet's history.

use std::borrow::Cow;

use tokio_postgres::types::Type;

use super::pool::{Parameter, Pool, column};
use crate::Error;
use crate::history_entry::{Cursor, Entry, Filter};

const INSERT: &str = r#"
    INSERT INTO skillway_history (time, call_id, caller, owner, session, "user", skill, troubled, is_feedback, line)
    SELECT timestamptz 'epoch' + micros * interval '1 us', call_id, caller, owner, session, "user", skill,
        troubled, is_feedback, line
    FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
        AS batch (micros, call_id, caller, owner, session, "user", skill, troubled, is_feedback, line)"#;

#[derive(Clone)]
pub(crate) struct HistoryTable {
    pub(super) writes: Pool,
    pub(super) searches: Pool,
}

/// PostgreSQL's text cannot hold a NUL, and one in a name would cost its whole batch.
fn storable(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}

impl HistoryTable {
    pub(crate) async fn append(&self, entries: &[Entry]) -> Result<(), Error> {
        fn each<'a, T>(entries: &'a [Entry], field: impl Fn(&'a Entry) -> T) -> Vec<T> {
            entries.iter().map(field).collect()
        }
        let columns: [Parameter; 10] = [
            (&each(entries, |it| it.time.as_microsecond()), Type::INT8_ARRAY),
            (&each(entries, |it| &it.call_id), Type::TEXT_ARRAY),
            (&each(entries, |it| storable(&it.caller)), Type::TEXT_ARRAY),
            (&each(entries, |it| &it.owner), Type::TEXT_ARRAY),
            (&each(entries, |it| it.session.as_deref().map(storable)), Type::TEXT_ARRAY),
            (&each(entries, |it| it.user.as_deref().map(storable)), Type::TEXT_ARRAY),
            (&each(entries, |it| storable(&it.skill)), Type::TEXT_ARRAY),
            (&each(entries, |it| it.is_troubled), Type::BOOL_ARRAY),
            (&each(entries, |it| it.is_feedback), Type::BOOL_ARRAY),
            (&each(entries, |it| &it.line), Type::TEXT_ARRAY),
        ];
        self.writes.query(INSERT, &columns).await.map(drop)
    }

    pub(crate) async fn find(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<(Cursor, String)>, Error> {
        let equalities = [
            ("call_id", &filter.call_id),
            ("caller", &filter.caller),
            ("owner", &filter.owner),
            ("session", &filter.session),
            ("\"user\"", &filter.user),
        ];
        let equalities = equalities.map(|(column, value)| (column, value.as_deref().map(storable)));
        let skills =
            filter.skills.as_ref().map(|ids| Vec::from_iter(ids.iter().map(|id| storable(id))));
        let since = filter.since.map(|time| time.as_microsecond());

        // Only the conditions that apply are written, so that the planner can pick their index.
        let mut conditions = vec!["true".to_owned()];
        let mut parameters: Vec<Parameter> = Vec::new();
        for (column, value) in &equalities {
            if let Some(value) = value {
                parameters.push((value, Type::TEXT));
                conditions.push(format!("{column} = ${}", parameters.len()));
            }
        }
        match &skills {
            // With one value the planner can read the index in the order that is wanted.
            Some(ids) if ids.len() == 1 => {
                parameters.push((&ids[0], Type::TEXT));
                conditions.push(format!("skill = ${}", parameters.len()));
            }
            Some(ids) => {
                parameters.push((ids, Type::TEXT_ARRAY));
                conditions.push(format!("skill = ANY(${})", parameters.len()));
            }
            None => {}
        }
        let time_in = |number: usize| format!("timestamptz 'epoch' + ${number} * interval '1 us'");
        if let Some(since) = &since {
            parameters.push((since, Type::INT8));
            conditions.push(format!("time >= {}", time_in(parameters.len())));
        }
        let after_id = filter.after.as_ref().map(|cursor| storable(&cursor.call_id));
        if let Some((cursor, call_id)) = filter.after.as_ref().zip(after_id.as_ref()) {
            parameters.push((&cursor.micros, Type::INT8));
            let time = time_in(parameters.len());
            parameters.push((call_id, Type::TEXT));
            conditions.push(format!(
                "time <= {time} AND (time < {time} OR call_id < ${})",
                parameters.len()
            ));
        }
        if filter.only_troubled {
            conditions.push("troubled".into());
        }
        if !filter.with_feedback {
            conditions.push("NOT is_feedback".into());
        }
        let statement = format!(
            "SELECT (extract(epoch FROM time) * 1000000)::bigint, call_id, line FROM skillway_history
             WHERE {} ORDER BY time DESC, call_id DESC LIMIT {limit}",
            conditions.join(" AND ")
        );
        let rows = self.searches.query(&statement, &parameters).await?;
        let found = |row| {
            Ok((Cursor { micros: column(row, 0)?, call_id: column(row, 1)? }, column(row, 2)?))
        };
        rows.iter().map(found).collect()
    }
}
