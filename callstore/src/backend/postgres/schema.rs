//! The tables, which the first router to come makes and migrates.

use super::pool::{Pool, column};
use crate::Error;

/// Each takes the schema from its index to the next version. Add to them; never edit one that is released.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];
const VERSION: i32 = MIGRATIONS.len() as i32;
/// "skillway", as the key of an advisory lock.
const LOCK: i64 = 0x736b_696c_6c77_6179;

pub(super) fn check_version(pool: &Pool, found: i32) -> Result<(), Error> {
    if found > VERSION {
        return Err(Error::Unusable(format!(
            "{} has Skillway's schema {found}, and this release knows only up to {VERSION}; upgrade this router",
            pool.label()
        )));
    }
    Ok(())
}

async fn version(pool: &Pool) -> Result<i32, Error> {
    let has_tables = pool.query("SELECT 1 WHERE to_regclass('skillway_store') IS NOT NULL", &[]);
    if has_tables.await?.is_empty() {
        return Ok(0);
    }
    let rows = pool.query("SELECT version FROM skillway_store", &[]).await?;
    rows.first().map_or(Ok(0), |row| column(row, 0))
}

/// A user who may not create tables can still use a schema that is up to date.
pub(super) async fn migrate(pool: &Pool) -> Result<(), Error> {
    let found = version(pool).await?;
    check_version(pool, found)?;
    for (from, migration) in MIGRATIONS.iter().enumerate().skip(found.max(0) as usize) {
        // The version is read again under the lock, since other routers may be starting too.
        let script = format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
             SELECT pg_advisory_xact_lock({LOCK});
             CREATE TABLE IF NOT EXISTS skillway_store (
                 version integer NOT NULL,
                 id uuid NOT NULL DEFAULT gen_random_uuid(),
                 closed_to bigint NOT NULL DEFAULT 0
             );
             INSERT INTO skillway_store (version) SELECT 0 WHERE NOT EXISTS (SELECT FROM skillway_store);
             DO $migration$ BEGIN
                 IF (SELECT version FROM skillway_store) = {from} THEN
                     {migration}
                     UPDATE skillway_store SET version = version + 1;
                 END IF;
             END $migration$;"
        );
        pool.script(&script).await?;
    }
    Ok(())
}
