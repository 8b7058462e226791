use std::time::Duration;

use retro::retro;
use retro_tests::eventually;
use retro_tests::postgres::{self, Cluster};
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, PgConnection, PgPool};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::Class::*;
use super::{execute, only, sqlx_faults};

const SERIALIZABLE: &str = "BEGIN ISOLATION LEVEL SERIALIZABLE";
const BUMP_FIRST: &str = "UPDATE accounts SET balance = balance + 1 WHERE id = 0";
const BUMP_SECOND: &str = "UPDATE accounts SET balance = balance + 1 WHERE id = 1";

async fn bank() -> (Cluster, PgConnection, PgConnection) {
    let cluster = Cluster::start();
    let mut ours = PgConnection::connect(&cluster.url()).await.unwrap();
    let schema = "CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL);
        CREATE TABLE transfers (id int NOT NULL);
        INSERT INTO accounts SELECT id, 0 FROM generate_series(0, 3) id";
    execute(&mut ours, schema).await.unwrap();
    let theirs = PgConnection::connect(&cluster.url()).await.unwrap();
    (cluster, ours, theirs)
}

async fn number(connection: &mut PgConnection, sql: &'static str) -> i64 {
    sqlx::query_scalar(sql).fetch_one(connection).await.unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_serialization_failure_is_safe() {
    let (_cluster, mut ours, mut theirs) = bank().await;
    let faults = sqlx_faults(async |attempt| {
        let mut transaction = ours.begin_with(SERIALIZABLE).await?;
        execute(&mut *transaction, "SELECT * FROM accounts").await?;
        if attempt == 1 {
            execute(&mut theirs, BUMP_FIRST).await?;
        }
        execute(&mut *transaction, BUMP_FIRST).await?;
        transaction.commit().await
    });
    assert_eq!(faults.await, only("40001", Safe));
    assert_eq!(number(&mut ours, "SELECT balance FROM accounts WHERE id = 0").await, 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deadlock_is_safe() {
    let (_cluster, mut ours, mut theirs) = bank().await;
    // The side that checks first is the victim.
    execute(&mut theirs, "SET deadlock_timeout = '1min'; BEGIN").await.unwrap();
    execute(&mut theirs, BUMP_SECOND).await.unwrap();
    let (mut rival, mut theirs) = (JoinSet::new(), Some(theirs));
    let faults = sqlx_faults(async |_| {
        let mut transaction = ours.begin().await?;
        execute(&mut *transaction, BUMP_FIRST).await?;
        if let Some(mut theirs) = theirs.take() {
            rival.spawn(async move {
                sqlx::query(BUMP_FIRST).execute(&mut theirs).await.unwrap();
                sqlx::query("COMMIT").execute(&mut theirs).await.unwrap();
            });
            let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
            eventually("the rival waits", async || number(&mut transaction, waiting).await == 1)
                .await;
        }
        execute(&mut *transaction, BUMP_SECOND).await?;
        transaction.commit().await
    });
    assert_eq!(faults.await, only("40P01", Safe));
    assert_eq!(number(&mut ours, "SELECT sum(balance)::bigint FROM accounts").await, 4);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lock_timeout_is_safe() {
    let (_cluster, mut ours, mut theirs) = bank().await;
    execute(&mut ours, "SET lock_timeout = '20ms'").await.unwrap();
    let faults = sqlx_faults(async |attempt| {
        execute(&mut theirs, if attempt == 1 { "BEGIN; LOCK accounts" } else { "COMMIT" }).await?;
        execute(&mut ours, BUMP_FIRST).await
    });
    assert_eq!(faults.await, only("55P03", Safe));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_terminated_backend_is_transient_but_not_safe() {
    let cluster = Cluster::start();
    let pool = PgPool::connect(&cluster.url()).await.unwrap();
    let terminate = "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)";
    let faults = sqlx_faults(async |attempt| {
        execute(&pool, if attempt == 1 { terminate } else { "SELECT 1" }).await
    });
    assert_eq!(faults.await, only("57P01", Ambiguous));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_restart_is_outlived() {
    let (cluster, mut ours, _) = bank().await;
    let (faults, recovered) = sqlx_faults(async |attempt| {
        match attempt {
            1 => cluster.stop(),
            3 => cluster.resume(),
            _ => {}
        }
        if attempt > 1 {
            ours = PgConnection::connect(&cluster.url()).await?;
        }
        execute(&mut ours, BUMP_FIRST).await
    })
    .await;
    assert!(recovered);
    assert_eq!(faults, [("57P01".to_owned(), Ambiguous), ("ConnectionRefused".to_owned(), Safe)]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_exhausted_pool_is_safe_and_a_closed_one_permanent() {
    let cluster = Cluster::start();
    let options = PgPoolOptions::new().max_connections(1).acquire_timeout(Duration::from_secs(2));
    let pool = options.connect(&cluster.url()).await.unwrap();
    let mut held = Some(pool.acquire().await.unwrap());
    let faults = sqlx_faults(async |attempt| {
        held.take_if(|_| attempt == 2);
        execute(&pool, "SELECT 1").await
    });
    assert_eq!(faults.await, only("PoolTimedOut", Safe));
    pool.close().await;
    assert_eq!(
        sqlx_faults(async |_| execute(&pool, "SELECT 1").await).await,
        only("PoolClosed", Permanent)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn too_many_connections_is_safe() {
    let (cluster, mut admin, _) = bank().await;
    execute(&mut admin, "CREATE ROLE limited LOGIN CONNECTION LIMIT 0").await.unwrap();
    let url = cluster.url().replace("postgres@", "limited@");
    let faults = sqlx_faults(async |attempt| {
        if attempt == 2 {
            execute(&mut admin, "ALTER ROLE limited CONNECTION LIMIT 1").await?;
        }
        PgConnection::connect(&url).await.map(drop)
    });
    assert_eq!(faults.await, only("53300", Safe));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_unique_violation_and_a_statement_timeout_are_not_retried() {
    let (_cluster, mut ours, _) = bank().await;
    let duplicate =
        sqlx_faults(async |_| execute(&mut ours, "INSERT INTO accounts VALUES (0, 0)").await);
    assert_eq!(duplicate.await, only("23505", Permanent));
    execute(&mut ours, "SET statement_timeout = '20ms'").await.unwrap();
    let slow = sqlx_faults(async |_| execute(&mut ours, "SELECT pg_sleep(60)").await);
    assert_eq!(slow.await, only("57014", Permanent));
}

/// Relays one connection, and closes it instead of passing on the reply to a COMMIT.
async fn lose_commit_reply(listener: TcpListener, port: u16) -> std::io::Result<()> {
    let (mut client, _) = listener.accept().await?;
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    let (mut request, mut reply, mut is_committing) = ([0; 8192], [0; 8192], false);
    loop {
        tokio::select! {
            length = client.read(&mut request) => {
                let request = &request[..length?];
                is_committing = request.windows(6).any(|window| window == b"COMMIT");
                server.write_all(request).await?;
            }
            length = server.read(&mut reply) => {
                if is_committing {
                    return Ok(());
                }
                client.write_all(&reply[..length?]).await?;
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_reply_is_lost_is_transient_but_not_safe() {
    let (cluster, mut observer, _) = bank().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let lossy = postgres::url(listener.local_addr().unwrap().port());
    tokio::spawn(lose_commit_reply(listener, cluster.port));
    let faults = sqlx_faults(async |attempt| {
        let mut connection =
            PgConnection::connect(&if attempt == 1 { lossy.clone() } else { cluster.url() })
                .await?;
        let mut transaction = connection.begin().await?;
        execute(&mut *transaction, BUMP_FIRST).await?;
        transaction.commit().await
    });
    assert_eq!(faults.await, only("UnexpectedEof", Ambiguous));
    // Applied twice, which is why it is not safe.
    assert_eq!(number(&mut observer, "SELECT balance FROM accounts WHERE id = 0").await, 2);
}

/// Moves `id` from one account to the next.
async fn transfer_once(pool: &PgPool, id: i32) -> sqlx::Result<()> {
    let mut transaction = pool.begin_with(SERIALIZABLE).await?;
    let mut changes = [(id % 4, -id), ((id + 1) % 4, id)];
    changes.sort_unstable();
    for (account, change) in changes {
        let update = sqlx::query("UPDATE accounts SET balance = balance + $1 WHERE id = $2");
        update.bind(change).bind(account).execute(&mut *transaction).await?;
    }
    sqlx::query("INSERT INTO transfers VALUES ($1)").bind(id).execute(&mut *transaction).await?;
    transaction.commit().await
}

#[retro(
    on = e: sqlx::Error if retro::sqlx::is_safe_to_retry(e)
        => exponential(2, 1ms).cap(100ms).full_jitter(),
    max_duration = 2m,
)]
async fn transfer(pool: &PgPool, id: i32) -> sqlx::Result<()> {
    transfer_once(pool, id).await
}

async fn failures_of_2000_transfers(cluster: &Cluster, retried: bool) -> usize {
    let pool = PgPoolOptions::new().max_connections(16).connect(&cluster.url()).await.unwrap();
    let mut tasks = JoinSet::new();
    for task in 0..16 {
        let pool = pool.clone();
        tasks.spawn(async move {
            let mut failures = 0;
            for id in task * 125..(task + 1) * 125 {
                let result = if retried {
                    transfer(&pool, id).await
                } else {
                    transfer_once(&pool, id).await
                };
                failures += usize::from(result.is_err());
            }
            failures
        });
    }
    tasks.join_all().await.into_iter().sum()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn contended_transfers_are_each_applied_exactly_once() {
    let (cluster, mut ours, _) = bank().await;
    assert_eq!(failures_of_2000_transfers(&cluster, true).await, 0);
    assert_eq!(number(&mut ours, "SELECT count(*) FROM transfers").await, 2000);
    assert_eq!(number(&mut ours, "SELECT count(DISTINCT id) FROM transfers").await, 2000);
    let balances = sqlx::query_scalar::<_, i64>("SELECT balance FROM accounts ORDER BY id")
        .fetch_all(&mut ours);
    assert_eq!(balances.await.unwrap(), [1500, -500, -500, -500]);

    let unretried = failures_of_2000_transfers(&cluster, false).await;
    println!("without the attribute, {unretried} of 2000 failed");
    assert!(unretried > 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_stopped_server_behind_a_unix_socket_is_safe() {
    let cluster = Cluster::start();
    cluster.stop();
    let faults = sqlx_faults(async |attempt| {
        if attempt == 2 {
            cluster.resume();
        }
        PgConnection::connect(&cluster.socket_url()).await.map(drop)
    });
    assert_eq!(faults.await, only("NotFound", Safe));
}

#[tokio::test]
async fn a_failed_name_lookup_and_a_lack_of_ports_are_safe() {
    // No name has an empty label, so this fails without a query to any resolver.
    let lookup = PgConnection::connect("postgres://postgres@no..name/postgres").await.unwrap_err();
    for error in [lookup, sqlx::Error::Io(std::io::ErrorKind::AddrNotAvailable.into())] {
        assert!(retro::sqlx::is_safe_to_retry(&error), "{error}");
        assert!(matches!(&error, sqlx::Error::Io(error) if retro::io::is_transient(error)));
    }
}

/// The server raises these on request, as one needs PostgreSQL 17 and the others a real shortage.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rare_states_have_their_classes() {
    let (_cluster, mut ours, _) = bank().await;
    for (state, expected) in
        [("25P04", Ambiguous), ("53200", Ambiguous), ("40003", Ambiguous), ("08P01", Permanent)]
    {
        let raise = format!("DO $$ BEGIN RAISE SQLSTATE '{state}'; END $$");
        let error = sqlx::raw_sql(sqlx::AssertSqlSafe(raise)).execute(&mut ours).await.unwrap_err();
        let found =
            super::class(retro::sqlx::is_safe_to_retry(&error), retro::sqlx::is_transient(&error));
        assert_eq!(found, expected, "{state}");
    }
}
