//! A connection that the queue holds, and a transaction on it.

use sqlx::Connection as _;

use super::{AsConnection, Connection};

pub enum Session {
    #[cfg(feature = "queue-sqlite")]
    Sqlite(sqlx::pool::PoolConnection<sqlx::Sqlite>),
    #[cfg(feature = "queue-postgres")]
    Postgres(sqlx::pool::PoolConnection<sqlx::Postgres>),
    /// A worker's own, outside the pool. One with many slots has a spare.
    #[cfg(feature = "queue-postgres")]
    Dedicated { main: sqlx::PgConnection, spare: Option<sqlx::PgConnection> },
}

impl Session {
    pub fn connection(&mut self) -> Connection<'_> {
        match self {
            #[cfg(feature = "queue-sqlite")]
            Self::Sqlite(connection) => connection.as_connection(),
            #[cfg(feature = "queue-postgres")]
            Self::Postgres(connection) => connection.as_connection(),
            #[cfg(feature = "queue-postgres")]
            Self::Dedicated { main, spare } => {
                // They take turns, so that neither idles until a firewall forgets it.
                if let Some(spare) = spare {
                    std::mem::swap(main, spare);
                }
                main.as_connection()
            }
        }
    }

    pub fn is_dedicated(&self) -> bool {
        #[cfg(feature = "queue-postgres")]
        return matches!(self, Self::Dedicated { .. });
        #[cfg(not(feature = "queue-postgres"))]
        return false;
    }

    /// Begins a transaction that will write.
    pub async fn begin(&mut self) -> sqlx::Result<Transaction<'_>> {
        Ok(match self.connection() {
            // A deferred one would fail at once, not wait, when it came to take the write lock.
            #[cfg(feature = "queue-sqlite")]
            Connection::Sqlite(connection) => {
                Transaction::Sqlite(connection.begin_with("BEGIN IMMEDIATE").await?)
            }
            // Whatever the server's default, a statement must see what a lock's last holder wrote.
            #[cfg(feature = "queue-postgres")]
            Connection::Postgres(connection) => Transaction::Postgres(
                connection.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?,
            ),
        })
    }
}

pub enum Transaction<'a> {
    #[cfg(feature = "queue-sqlite")]
    Sqlite(sqlx::SqliteTransaction<'a>),
    #[cfg(feature = "queue-postgres")]
    Postgres(sqlx::PgTransaction<'a>),
}

impl Transaction<'_> {
    pub fn connection(&mut self) -> Connection<'_> {
        on_either!(self, Self(transaction) => transaction.as_connection())
    }

    pub async fn commit(self) -> sqlx::Result<()> {
        on_either!(self, Self(transaction) => transaction.commit().await)
    }
}
