//! PgBouncer gives all its own errors one code, 08P01.

use retro::sqlx::{is_safe_to_retry, is_transient};
use retro_tests::pooler::Pooler;
use retro_tests::postgres::{self, Cluster};
use sqlx::{Connection, PgConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::Class::{self, *};
use super::{class, execute};

async fn assert_refusal(url: &str, sql: &'static str, text: &str, expected: Class) {
    let query = async { execute(&mut PgConnection::connect(url).await?, sql).await };
    let error = query.await.unwrap_err();
    assert!(error.to_string().contains(text), "{error}");
    assert_eq!(error.as_database_error().unwrap().code().unwrap(), "08P01");
    assert_eq!(class(is_safe_to_retry(&error), is_transient(&error)), expected, "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_pooler_that_is_full_is_safe() {
    let cluster = Cluster::start();
    let settings = "max_client_conn = 2\ndefault_pool_size = 1\nquery_wait_timeout = 0.2";
    let pooler = Pooler::start(cluster.port, settings);
    let mut first = PgConnection::connect(&pooler.url()).await.unwrap();
    execute(&mut first, "BEGIN").await.unwrap();
    assert_refusal(&pooler.url(), "SELECT 1", "query_wait_timeout", Safe).await;
    let _second = PgConnection::connect(&pooler.url()).await.unwrap();
    assert_refusal(&pooler.url(), "SELECT 1", "max_client_conn", Safe).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_pooler_whose_server_is_down_is_safe() {
    let never_up = Pooler::start(retro_tests::free_port(), "client_login_timeout = 0.3");
    assert_refusal(&never_up.url(), "SELECT 1", "server down", Safe).await;

    let cluster = Cluster::start();
    let pooler = Pooler::start(cluster.port, "server_login_retry = 60\nquery_wait_timeout = 0.5");
    execute(&mut PgConnection::connect(&pooler.url()).await.unwrap(), "SELECT 1").await.unwrap();
    cluster.stop();
    assert_refusal(&pooler.url(), "SELECT 1", "query_wait_timeout", Safe).await;
    assert_refusal(&pooler.url(), "SELECT 1", "server login has been failing", Safe).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_query_that_the_pooler_cuts_may_have_been_applied_and_a_typo_is_permanent() {
    let cluster = Cluster::start();
    let pooler = Pooler::start(cluster.port, "query_timeout = 0.2");
    assert_refusal(&pooler.url(), "SELECT pg_sleep(30)", "timeout", Ambiguous).await;
    assert_refusal(&(pooler.url() + "_typo"), "SELECT 1", "config error", Permanent).await;
}

/// Debian's PgBouncer is too old to send these, so a stand-in refuses the login with each.
#[tokio::test]
async fn the_messages_of_newer_poolers_are_known() {
    for (text, expected) in [
        ("server shutting down", Safe),
        ("client connections exceeded (max_db_client_connections)", Safe),
        ("client connections exceeded (max_user_client_connections)", Safe),
        ("database \"shop\" is disabled", Safe),
        ("transaction timeout", Ambiguous),
        ("admin forced disconnect", Ambiguous),
        ("database removed", Ambiguous),
        ("no such database: shop", Permanent),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = postgres::url(listener.local_addr().unwrap().port()) + "?sslmode=disable";
        tokio::spawn(async move {
            let (mut client, _) = listener.accept().await?;
            let fields = format!("SFATAL\0C08P01\0M{text}\0\0");
            let length = (4 + fields.len() as u32).to_be_bytes();
            client.write_all(&[b"E", &length[..], fields.as_bytes()].concat()).await?;
            client.read_to_end(&mut Vec::new()).await
        });
        assert_refusal(&url, "SELECT 1", text, expected).await;
    }
}
