//! Creating the tables, and bringing an older queue up to date.

use std::time::Duration;

use super::failure::is_contention;
use super::session::{Intent, Session, Transaction};
use super::{Access, Store};
use crate::queue::Error;

impl Store {
    /// Says whether the database is private to its pool.
    // Processes that start together find a SQLite file locked, and it does not always wait.
    #[crate::retro(
        on = Error::Database(e) if is_contention(e) => exponential(2, 5ms).cap(200ms).full_jitter(),
        max_duration = 30s,
    )]
    pub(super) async fn migrate(&self, access: Access) -> Result<bool, Error> {
        let mut session = self.acquire(self.timeout).await?;
        let dialect = self.dialect();
        // Read first, so that a queue which is refused is not even locked.
        let mut reading = session.begin(Intent::Read, self.timeout).await?;
        let found = version(&mut reading).await?;
        reading.commit().await?;
        if found == 0 && access == Access::Existing {
            return Err(Error::NotAQueue("it has no `retro_schema` table".into()));
        }
        let is_private = match &mut session {
            #[cfg(feature = "queue-sqlite")]
            Session::Sqlite(link) => link.set_up(access == Access::Create && !self.is_lent).await?,
            #[cfg(feature = "queue-postgres")]
            Session::Postgres(_) => false,
        };
        if found < dialect.migrations.len() {
            let mut transaction = session.begin(Intent::Write, Duration::MAX).await?;
            if let Some(lock) = dialect.migration_lock {
                transaction.script(lock).await?;
            }
            for migration in &dialect.migrations[version(&mut transaction).await?..] {
                transaction.script(migration).await?;
            }
            transaction.commit().await?;
        }
        Ok(is_private)
    }
}

/// The number of migrations that have been applied.
async fn version(transaction: &mut Transaction<'_>) -> Result<usize, Error> {
    let tables = transaction.rows(|sql| sql.dialect.tables, &[]).await?;
    let has = |table| tables.iter().any(|row| row.text(0).is_ok_and(|name| name == table));
    match (has("retro_schema"), has("retro_jobs")) {
        (false, false) => return Ok(0),
        (true, _) => {}
        (false, true) => {
            return Err(Error::NotAQueue("its `retro_jobs` table is not retro's".into()));
        }
    }
    let rows = transaction.rows(|_| "SELECT version FROM retro_schema", &[]).await?;
    let supported = transaction.connection().statements().dialect.migrations.len() as i64;
    match rows.first().map(|row| row.integer(0)) {
        Some(Ok(found)) if found > supported => Err(Error::NewerSchema { found, supported }),
        Some(Ok(found @ 1..)) if has("retro_jobs") => Ok(found as usize),
        _ => Err(Error::NotAQueue("it lacks `retro_jobs`, or a version in `retro_schema`".into())),
    }
}
