//! Creating the tables, and bringing an older queue up to date.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::failure::{is_contention, is_forbidden, is_lock_timeout};
use super::operation::Work;
use super::session::{Intent, Session, Transaction};
use super::{Access, Store};
use crate::queue::Error;
use crate::scope::in_force::outside;

/// A worker refuses a higher one, so a change that only adds raises the revision and not this.
const VERSION: i64 = 1;

impl Store {
    /// Makes sure that it is a queue, or may become one. Says whether it is private to its pool.
    // Processes that start together find a SQLite file locked, and it does not always wait.
    #[crate::retro(
        on = Error::Database(e) if is_contention(e) => exponential(2, 5ms).cap(200ms).full_jitter(),
        max_duration = 30s,
    )]
    pub(super) async fn examine(&self, access: Access) -> Result<bool, Error> {
        let mut session = self.acquire(self.timeout).await?;
        // Read first, so that a queue which is refused is not even locked.
        let mut reading = session.begin(Intent::Read, self.timeout).await?;
        let found = applied(&mut reading).await?;
        reading.commit().await?;
        self.note_applied(found);
        if found == 0 && access == Access::Existing {
            return Err(Error::NotAQueue("it has no `retro_schema` table".into()));
        }
        Ok(match &mut session {
            #[cfg(feature = "queue-sqlite")]
            Session::Sqlite(link) => link.set_up(access == Access::Create && !self.is_lent).await?,
            #[cfg(feature = "queue-postgres")]
            Session::Postgres(_) => false,
        })
    }

    /// Whether it has all of this release's tables and columns. Another process may add them.
    pub(in crate::queue) async fn is_current(&self) -> sqlx::Result<bool> {
        if !self.was_current() {
            let found = self.transact(Intent::Read, &Applied).await?;
            self.note_applied(found);
        }
        Ok(self.was_current())
    }

    fn note_applied(&self, found: usize) {
        self.is_current.fetch_or(found >= self.dialect().migrations.len(), Relaxed);
    }

    pub(in crate::queue) fn was_current(&self) -> bool {
        self.is_current.load(Relaxed)
    }

    /// Says whether there was anything to do.
    pub(in crate::queue) async fn migrate(&self) -> Result<bool, Error> {
        if self.was_current() {
            return Ok(false);
        }
        outside(self.apply_migrations()).await.map_err(|error| match error {
            Error::Database(source) if is_forbidden(&source) => Error::NeedsMigration(source),
            error => error,
        })
    }

    // After it has held workers up in vain, they get longer than that to catch up.
    #[crate::retro(
        on = Error::Database(e) if is_lock_timeout(e) => constant(1500ms).jitter(500ms),
        on = Error::Database(e) if is_contention(e) => exponential(2, 5ms).cap(200ms).full_jitter(),
        max_duration = 10m,
    )]
    async fn apply_migrations(&self) -> Result<bool, Error> {
        let (dialect, mut session) = (self.dialect(), self.acquire(self.timeout).await?);
        let mut transaction = session.begin(Intent::Write, Duration::MAX).await?;
        if let Some(lock) = dialect.migration_lock {
            transaction.script(lock).await?;
        }
        let missing = dialect.migrations.get(applied(&mut transaction).await?..).unwrap_or(&[]);
        for migration in missing {
            transaction.script(migration).await?;
        }
        transaction.commit().await?;
        self.is_current.store(true, Relaxed);
        Ok(!missing.is_empty())
    }
}

struct Applied;

impl Work for Applied {
    type Output = usize;

    async fn run(&self, transaction: &mut Transaction<'_>) -> sqlx::Result<usize> {
        applied(transaction).await.map_err(|error| match error {
            Error::Database(error) => error,
            error => sqlx::Error::Decode(error.into()),
        })
    }
}

/// The number of migrations that have been applied, which a later release may have added to.
async fn applied(transaction: &mut Transaction<'_>) -> Result<usize, Error> {
    let tables = transaction.rows(|sql| sql.dialect.tables, &[]).await?;
    let has = |table| tables.iter().any(|row| row.text(0).is_ok_and(|name| name == table));
    match (has("retro_schema"), has("retro_jobs")) {
        (false, false) => return Ok(0),
        (true, _) => {}
        (false, true) => {
            return Err(Error::NotAQueue("its `retro_jobs` table is not retro's".into()));
        }
    }
    // Revision 0 has no column for it.
    let rows = transaction.script("SELECT * FROM retro_schema").await?;
    match rows.first().map(|row| (row.integer(0), row.count(1).unwrap_or(0))) {
        Some((Ok(found), _)) if found > VERSION => {
            Err(Error::NewerSchema { found, supported: VERSION })
        }
        Some((Ok(VERSION), revision)) if has("retro_jobs") => Ok(revision as usize + 1),
        _ => Err(Error::NotAQueue("it lacks `retro_jobs`, or a version in `retro_schema`".into())),
    }
}
