//! A user repository on a SQLite file, whose methods share one policy.
//!
//! Both failures are real: another connection holds the write lock, and a row arrives late.

use std::time::{Duration, Instant};

use retro::sqlx::is_safe_to_retry;
use retro::{Attempt, retro};
use sqlx::Error::RowNotFound;
use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use tokio::time::sleep;

struct User {
    id: i64,
    name: String,
}

struct UserRepo {
    pool: SqlitePool,
    opened: Instant,
}

#[retro(
    on = e: sqlx::Error if is_safe_to_retry(e) => exponential(2, 10ms).cap(1s),
    max_duration = 5s,
    attempt = attempt,
)]
impl UserRepo {
    #[retro]
    async fn insert(&self, id: i64, name: &str) -> sqlx::Result<()> {
        let insert = sqlx::query("INSERT INTO users VALUES (?, ?)").bind(id).bind(name);
        self.log("insert", &attempt, insert.execute(&self.pool).await)?;
        Ok(())
    }

    #[retro(on = RowNotFound => constant(1s).max_retries(3))]
    async fn find(&mut self, id: i64) -> sqlx::Result<User> {
        let select = sqlx::query_scalar("SELECT name FROM users WHERE id = ?").bind(id);
        let name = self.log("find", &attempt, select.fetch_one(&self.pool).await)?;
        Ok(User { id, name })
    }

    fn log<T>(&self, method: &str, attempt: &Attempt, result: sqlx::Result<T>) -> sqlx::Result<T> {
        let outcome = result.as_ref().map_or_else(ToString::to_string, |_| "ok".to_owned());
        let time = self.opened.elapsed().as_secs_f64();
        println!("{time:6.3}s  {method:<6} attempt {}: {outcome}", attempt.number());
        result
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let options = SqliteConnectOptions::new()
        .filename(folder.path().join("users.db"))
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal);
    let other = SqlitePool::connect_with(options.clone()).await?;
    sqlx::query("CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT)").execute(&other).await?;
    // SQLite would wait for a lock by itself. Here the policy does the waiting.
    let pool = SqlitePool::connect_with(options.busy_timeout(Duration::ZERO)).await?;
    let mut repo = UserRepo { pool, opened: Instant::now() };

    println!("Another connection holds the database locked for 0.25s.");
    let lock = other.begin_with("BEGIN IMMEDIATE").await?;
    let unlock = async {
        sleep(Duration::from_millis(250)).await;
        lock.commit().await
    };
    tokio::try_join!(repo.insert(1, "first"), unlock)?;

    println!("Another task inserts user 2 in 1.5s.");
    let late_insert = tokio::spawn(async move {
        sleep(Duration::from_millis(1500)).await;
        sqlx::query("INSERT INTO users VALUES (2, 'latecomer')").execute(&other).await
    });
    let user = repo.find(2).await?;
    late_insert.await??;
    println!("Found user {}: {}", user.id, user.name);
    Ok(())
}
