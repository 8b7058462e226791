use std::time::Duration;

use retro::retro;
use sqlx::sqlite::{SqliteConnectOptions, SqliteError, SqliteJournalMode};
use sqlx::{ConnectOptions, Connection, SqliteConnection};
use tempfile::TempDir;

use super::Class::*;
use super::{execute, only, sqlx_faults};

async fn two_connections() -> (TempDir, SqliteConnection, SqliteConnection) {
    let folder = tempfile::tempdir().unwrap();
    let options = SqliteConnectOptions::new()
        .filename(folder.path().join("test.db"))
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .busy_timeout(Duration::ZERO);
    let mut first = options.connect().await.unwrap();
    execute(&mut first, "CREATE TABLE t (n INTEGER UNIQUE); INSERT INTO t VALUES (0)")
        .await
        .unwrap();
    (folder, first, options.connect().await.unwrap())
}

#[tokio::test]
async fn busy_is_safe_to_retry() {
    let (_folder, mut ours, mut theirs) = two_connections().await;
    let faults = sqlx_faults(async |attempt| {
        execute(&mut theirs, if attempt == 1 { "BEGIN IMMEDIATE" } else { "COMMIT" }).await?;
        execute(&mut ours, "UPDATE t SET n = n + 1").await
    });
    assert_eq!(faults.await, only("5", Safe));
}

#[tokio::test]
async fn busy_on_a_stale_snapshot_is_safe_to_retry_whole() {
    let (_folder, mut ours, mut theirs) = two_connections().await;
    let faults = sqlx_faults(async |attempt| {
        let mut transaction = ours.begin().await?;
        execute(&mut *transaction, "SELECT n FROM t").await?;
        if attempt == 1 {
            execute(&mut theirs, "UPDATE t SET n = n + 10").await?;
        }
        execute(&mut *transaction, "UPDATE t SET n = n + 1").await?;
        transaction.commit().await
    });
    assert_eq!(faults.await, only("517", Safe));
    assert_eq!(
        sqlx::query_scalar::<_, i64>("SELECT n FROM t").fetch_one(&mut ours).await.unwrap(),
        11
    );
}

#[tokio::test]
async fn constraints_and_missing_rows_are_permanent() {
    let (_folder, mut ours, _) = two_connections().await;
    let duplicate = sqlx_faults(async |_| execute(&mut ours, "INSERT INTO t VALUES (0)").await);
    assert_eq!(duplicate.await, only("2067", Permanent));
    let missing =
        sqlx_faults(async |_| sqlx::query("SELECT 1 WHERE 0").fetch_one(&mut ours).await.map(drop));
    assert_eq!(missing.await, only("RowNotFound", Permanent));
}

#[tokio::test]
async fn a_rule_can_name_the_drivers_own_error_type() {
    #[retro(on = _: SqliteError => constant(0s).max_retries(1), attempt = attempt)]
    async fn run(connection: &mut SqliteConnection) -> sqlx::Result<()> {
        execute(&mut *connection, if attempt.number() == 1 { "nonsense" } else { "SELECT 1" }).await
    }
    let (_folder, mut ours, _) = two_connections().await;
    run(&mut ours).await.unwrap();
}
