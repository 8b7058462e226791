//! Real faults of real clients, and how they are classified and retried.

mod http;
mod http2;
mod pooler;
mod postgres;
mod sqlite;
mod wrapped;

use retro::retro;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    Safe,
    /// Transient, but it may have been applied.
    Ambiguous,
    Permanent,
}

fn class(is_safe: bool, is_transient: bool) -> Class {
    match (is_safe, is_transient) {
        (true, true) => Class::Safe,
        (false, true) => Class::Ambiguous,
        (false, false) => Class::Permanent,
        (true, false) => panic!("what is safe to retry must be transient"),
    }
}

/// An error's code, or its text if it has none, and its class.
type Fault = (String, Class);

/// Runs `attempt` while its errors are transient, and lists them.
async fn sqlx_faults(mut attempt: impl AsyncFnMut(u64) -> sqlx::Result<()>) -> (Vec<Fault>, bool) {
    #[retro(
        on = e: sqlx::Error if retro::sqlx::is_transient(e) => constant(20ms),
        max_duration = 1m,
        attempt = this,
    )]
    async fn run(
        attempt: &mut impl AsyncFnMut(u64) -> sqlx::Result<()>,
        faults: &mut Vec<Fault>,
    ) -> anyhow::Result<()> {
        Ok(attempt(this.number()).await.inspect_err(|error| {
            let name = match error {
                sqlx::Error::Database(error) => error.code().unwrap().into_owned(),
                sqlx::Error::Io(error) => format!("{:?}", error.kind()),
                error => format!("{error:?}"),
            };
            faults.push((
                name,
                class(retro::sqlx::is_safe_to_retry(error), retro::sqlx::is_transient(error)),
            ));
        })?)
    }
    let mut faults = Vec::new();
    let recovered = run(&mut attempt, &mut faults).await.is_ok();
    (faults, recovered)
}

/// One such fault, and then a recovery unless it is permanent.
fn only(name: &str, class: Class) -> (Vec<Fault>, bool) {
    (vec![(name.to_owned(), class)], class != Class::Permanent)
}

async fn execute<'c, E: sqlx::Executor<'c>>(executor: E, sql: &'static str) -> sqlx::Result<()> {
    sqlx::raw_sql(sql).execute(executor).await.map(drop)
}

#[test]
fn an_io_error_that_is_not_recognised_is_not_transient() {
    use std::io::Error;
    let refused =
        std::net::TcpStream::connect(("127.0.0.1", retro_tests::free_port())).unwrap_err();
    assert!(retro::io::is_transient(&refused));
    assert!(retro::io::is_transient(&retro::TimedOut.into()));
    for error in
        [std::fs::read("/no/such/file").unwrap_err(), Error::other("odd"), retro::Cancelled.into()]
    {
        assert!(!retro::io::is_transient(&error), "{error}");
    }
}
