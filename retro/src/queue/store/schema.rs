//! Creating the tables, and bringing an older queue up to date.

use super::{Access, Connection, Store};
use crate::queue::Error;

impl Store {
    // Processes that start together find a SQLite file locked, and it does not always wait.
    #[crate::retro(
        on = Error::Database(e) if is_busy(e) => exponential(2, 5ms).cap(200ms).full_jitter(),
        max_duration = 30s,
    )]
    pub(in crate::queue) async fn migrate(&self, access: Access) -> Result<(), Error> {
        let mut session = self.acquire().await?;
        let dialect = self.dialect();
        // Read first, so that a queue which is refused is not even locked.
        let found = version(&mut session.connection()).await?;
        if found == 0 && access == Access::Existing {
            return Err(Error::NotAQueue("it has no `retro_schema` table".into()));
        }
        if let Some(set_up) = dialect.set_up.filter(|_| access == Access::Create && !self.is_lent) {
            session.connection().script(set_up).await?;
        }
        if found == dialect.migrations.len() {
            return Ok(());
        }

        let mut transaction = session.begin().await?;
        let mut connection = transaction.connection();
        if let Some(lock) = dialect.migration_lock {
            connection.script(lock).await?;
        }
        for migration in &dialect.migrations[version(&mut connection).await?..] {
            connection.script(migration).await?;
        }
        Ok(transaction.commit().await?)
    }
}

fn is_busy(error: &sqlx::Error) -> bool {
    error.as_database_error().is_some() && crate::sqlx::is_safe_to_retry(error)
}

/// The number of migrations that have been applied.
async fn version(connection: &mut Connection<'_>) -> Result<usize, Error> {
    let tables = connection.rows(|sql| sql.dialect.tables, &[]).await?;
    let has = |table| tables.iter().any(|row| row.text(0).is_ok_and(|name| name == table));
    match (has("retro_schema"), has("retro_jobs")) {
        (false, false) => return Ok(0),
        (true, _) => {}
        (false, true) => {
            return Err(Error::NotAQueue("its `retro_jobs` table is not retro's".into()));
        }
    }
    let rows = connection.rows(|_| "SELECT version FROM retro_schema", &[]).await?;
    let supported = connection.statements().dialect.migrations.len() as i64;
    match rows.first().map(|row| row.integer(0)) {
        Some(Ok(found)) if found > supported => Err(Error::NewerSchema { found, supported }),
        Some(Ok(found @ 1..)) if has("retro_jobs") => Ok(found as usize),
        _ => Err(Error::NotAQueue("it lacks `retro_jobs`, or a version in `retro_schema`".into())),
    }
}
