//! `any(..)`: matchers of different types with one count and one sequence.

use std::io::{self, ErrorKind};

use retro::retro;
use retro_tests::script::DbError::{self, *};
use retro_tests::script::secs;
use tokio::time::Instant;

#[derive(Debug, thiserror::Error)]
#[error("status {status}")]
struct Http {
    status: u16,
}

fn play(results: &mut Vec<anyhow::Result<u16>>) -> anyhow::Result<u16> {
    results.remove(0)
}

fn one_of_each() -> Vec<anyhow::Result<u16>> {
    let errors = [
        BadConn.into(),
        Http { status: 503 }.into(),
        io::Error::from(ErrorKind::BrokenPipe).into(),
    ];
    errors.into_iter().map(Err).chain([Ok(429), Ok(429), Ok(200)]).collect()
}

#[retro(
    on = any(BadConn, e: Http if e.status > 499, ErrorKind::BrokenPipe, Ok(429))
        => exponential(2, 1s).max_retries(4),
)]
async fn fetch(results: &mut Vec<anyhow::Result<u16>>) -> anyhow::Result<u16> {
    play(results)
}

#[tokio::test(start_paused = true)]
async fn its_members_share_a_count_and_a_sequence() {
    let start = Instant::now();
    assert_eq!((fetch(&mut one_of_each()).await.unwrap(), start.elapsed()), (429, secs(15)));

    let caller = retro::caller!(
        error = anyhow::Error, output = u16,
        on = any(BadConn, e: Http if e.status > 499, any(ErrorKind::BrokenPipe, Ok(429)))
            => custom(|| [1s, 2s, 4s, 8s]),
    );
    let mut results = one_of_each();
    let stored = caller.call_async(|| std::future::ready(play(&mut results))).await;
    assert_eq!((stored.unwrap(), start.elapsed()), (429, secs(30)));
}

#[tokio::test(start_paused = true)]
async fn what_no_member_matches_is_returned() {
    for error in [anyhow::Error::new(Http { status: 404 }), DbError::Corrupt.into()] {
        assert!(fetch(&mut vec![Err(error), Ok(200)]).await.is_err());
    }
}
