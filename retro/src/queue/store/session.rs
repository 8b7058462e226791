//! A connection that the queue holds, and a transaction on it. Nothing here waits for ever.

use std::time::Duration;

use super::Statement;
use super::connection::{Argument, AsConnection, Connection, Protocol, Row};
use super::failure::{uncommitted, within};
#[cfg(feature = "queue-postgres")]
use super::postgres::Link;

pub(super) enum Session {
    #[cfg(feature = "queue-sqlite")]
    Sqlite(super::sqlite::Link),
    #[cfg(feature = "queue-postgres")]
    Postgres(Link),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    Read,
    Write,
    /// Writes in several statements that must share their locks.
    Lock,
}

impl Session {
    pub async fn begin(
        &mut self,
        intent: Intent,
        timeout: Duration,
    ) -> sqlx::Result<Transaction<'_>> {
        let begun = within(timeout, async move {
            Ok(match self {
                #[cfg(feature = "queue-sqlite")]
                Self::Sqlite(link) => {
                    let connection = link.connection();
                    let scope = match intent {
                        Intent::Read => Scope::None(connection.as_connection()),
                        // A deferred one would fail at once, not wait, when it came to write.
                        Intent::Write | Intent::Lock => Scope::Sqlite(
                            sqlx::Connection::begin_with(connection, "BEGIN IMMEDIATE").await?,
                        ),
                    };
                    (scope, Protocol::Named)
                }
                #[cfg(feature = "queue-postgres")]
                Self::Postgres(link) => {
                    let protocol = link.protocol();
                    match link.begin(timeout, intent == Intent::Lock).await? {
                        true => (Scope::Postgres(link), protocol),
                        false => (Scope::None(link.connection().as_connection()), protocol),
                    }
                }
            })
        });
        let (scope, protocol) = begun.await.map_err(uncommitted)?;
        Ok(Transaction { scope, protocol, timeout })
    }

    /// Whether it is outside any pool, so that its holder may keep it.
    pub fn is_dedicated(&self) -> bool {
        on_either!(self, Self(link) => link.is_dedicated())
    }

    pub async fn close(self) {
        on_either!(self, Self(link) => link.close().await);
    }
}

/// Dropping it rolls back.
pub(super) struct Transaction<'a> {
    scope: Scope<'a>,
    protocol: Protocol,
    /// For each statement.
    timeout: Duration,
}

enum Scope<'a> {
    /// Each statement stands alone, or in a transaction that is not the queue's.
    None(Connection<'a>),
    #[cfg(feature = "queue-sqlite")]
    Sqlite(sqlx::SqliteTransaction<'a>),
    #[cfg(feature = "queue-postgres")]
    Postgres(&'a mut Link),
}

impl<'a> Transaction<'a> {
    /// The caller's own, which may go through a pooler although the queue does not. On
    /// PostgreSQL a transaction must be open on it.
    pub fn lent(connection: Connection<'a>) -> Self {
        let protocol = match connection {
            #[cfg(feature = "queue-sqlite")]
            Connection::Sqlite(_) => Protocol::Named,
            #[cfg(feature = "queue-postgres")]
            Connection::Postgres(_) => Protocol::Unnamed,
        };
        Self { scope: Scope::None(connection), protocol, timeout: Duration::MAX }
    }

    pub async fn rows(
        &mut self,
        statement: Statement,
        arguments: &[Argument<'_>],
    ) -> sqlx::Result<Vec<Row>> {
        let (timeout, protocol) = (self.timeout, self.protocol);
        let rows = within(timeout, self.connection().rows(statement, arguments, protocol)).await;
        self.marked(rows)
    }

    /// Gives the number of rows changed.
    pub async fn execute(
        &mut self,
        statement: Statement,
        arguments: &[Argument<'_>],
    ) -> sqlx::Result<u64> {
        let (timeout, protocol) = (self.timeout, self.protocol);
        let changed =
            within(timeout, self.connection().execute(statement, arguments, protocol)).await;
        self.marked(changed)
    }

    /// Runs a statement whose one argument is these ids, if there are any.
    pub async fn execute_for(&mut self, statement: Statement, ids: &[i64]) -> sqlx::Result<()> {
        self.ids_for(statement, ids).await.map(drop)
    }

    /// Likewise, and gives the ids that it returns.
    pub async fn ids_for(&mut self, statement: Statement, ids: &[i64]) -> sqlx::Result<Vec<i64>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        self.rows(statement, &[ids.into()]).await?.iter().map(|row| row.integer("id")).collect()
    }

    pub async fn script(&mut self, sql: &str) -> sqlx::Result<Vec<Row>> {
        let rows = within(self.timeout, self.connection().script(sql)).await;
        self.marked(rows)
    }

    pub async fn commit(self) -> sqlx::Result<()> {
        match self.scope {
            Scope::None(_) => Ok(()),
            #[cfg(feature = "queue-sqlite")]
            Scope::Sqlite(transaction) => within(self.timeout, transaction.commit()).await,
            #[cfg(feature = "queue-postgres")]
            Scope::Postgres(link) => within(self.timeout, link.commit()).await,
        }
    }

    pub fn connection(&mut self) -> Connection<'_> {
        match &mut self.scope {
            Scope::None(lent) => on_either!(lent, Connection(it) => it.as_connection()),
            #[cfg(feature = "queue-sqlite")]
            Scope::Sqlite(transaction) => transaction.as_connection(),
            #[cfg(feature = "queue-postgres")]
            Scope::Postgres(link) => link.connection().as_connection(),
        }
    }

    fn marked<T>(&self, result: sqlx::Result<T>) -> sqlx::Result<T> {
        if matches!(self.scope, Scope::None(_)) { result } else { result.map_err(uncommitted) }
    }
}
