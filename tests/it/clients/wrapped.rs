//! The manual's own rules, on real failures inside an application's errors.

use std::time::Duration;

use retro::retro;
use retro_examples::{Reply, Server, client};
use retro_tests::store::Store;
use sqlx::ConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;

#[derive(Debug, thiserror::Error, retro::Transparent)]
enum App {
    #[error(transparent)]
    Db(#[from] sqlx::Error),
    #[error(transparent)]
    Http(#[from] reqwest::Error),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

/// Each fails three times, and gives the number of the attempt that succeeded.
macro_rules! through {
    ($test:ident, $error:ty, $wrap:expr) => {
        #[tokio::test]
        async fn $test() {
            #[retro(
                        on = e: sqlx::Error if retro::sqlx::is_safe_to_retry(e) => constant(1ms),
                        max_retries = 3,
                        attempt = attempt,
                    )]
            async fn write(store: &Store) -> Result<u64, $error> {
                let options: SqliteConnectOptions = store.url.parse().unwrap();
                let _lock = if attempt.number() < 4 { Some(store.lock().await) } else { None };
                let patience = Duration::from_secs(if attempt.number() < 4 { 0 } else { 60 });
                let mut ours = options.busy_timeout(patience).connect().await.unwrap();
                super::execute(&mut ours, "CREATE TABLE t (n)").await.map_err($wrap)?;
                Ok(attempt.number())
            }

            #[retro(
                        on = e: reqwest::Error if retro::reqwest::is_transient(e) => constant(1ms),
                        max_retries = 3,
                        attempt = attempt,
                    )]
            async fn get(url: &str) -> Result<u64, $error> {
                client().get(url).send().await.unwrap().error_for_status().map_err($wrap)?;
                Ok(attempt.number())
            }

            assert_eq!(write(&Store::sqlite()).await.unwrap(), 4);
            let reply = |_: &str, earlier| Reply::status(if earlier < 3 { 503 } else { 200 }, "");
            let server = Server::start(reply).await.unwrap();
            assert_eq!(get(&server.url).await.unwrap(), 4);
        }
    };
}

through!(a_transparent_enum, App, App::from);
through!(anyhow, anyhow::Error, |error| anyhow::Error::new(error).context("working"));
through!(the_enum_in_anyhow, anyhow::Error, |error| anyhow::Error::new(App::from(error)));
through!(anyhow_in_the_enum, App, |error| App::Other(anyhow::Error::new(error)));
