//! `retry!`. `drivers` compares it with every other driver.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use retro::retry;
use retro_tests::script::DbError::{self, *};
use retro_tests::script::Script;

struct Repo {
    script: Script,
    fetches: u32,
}

impl Repo {
    fn new(errors: impl IntoIterator<Item = DbError>) -> Self {
        Self { script: Script::failing(errors), fetches: 0 }
    }

    async fn fetch(&mut self) -> Result<usize, DbError> {
        self.fetches += 1;
        tokio::task::yield_now().await;
        self.script.attempt()
    }

    async fn nested(&mut self) -> Result<u32, DbError> {
        retry!(on = ErrNoRows if self.fetches < 9 => constant(1s), async {
            retry!(on = BadConn => constant(1s), async { self.fetch().await }).await
        })
        .await?;
        Ok(self.fetches)
    }
}

#[async_trait::async_trait]
trait Find {
    async fn find(&mut self) -> Result<u32, DbError>;
}

#[async_trait::async_trait]
impl Find for Repo {
    async fn find(&mut self) -> Result<u32, DbError> {
        retry!(on = BadConn => constant(1s), max_retries = self.fetches + 2, async { self.fetch().await }).await?;
        Ok(self.fetches)
    }
}

macro_rules! persistently {
    ($repo:ident) => {
        retry!(on = _ => constant(1s), async { $repo.fetch().await })
    };
    (block $body:block) => {
        retry!(on = _ => constant(1s), async $body)
    };
    (whole $body:expr) => {
        retry!(on = _ => constant(1ms), $body,)
    };
}

#[tokio::test(start_paused = true)]
async fn it_borrows_self_mutably_wherever_it_stands() {
    let results = tokio::spawn(async {
        let new = || Repo::new([BadConn, BadConn]);
        let (mut repo, mut call, mut wait, mut attempted) = (new(), new(), new(), new());
        [
            Repo::new([BadConn, ErrNoRows]).nested().await,
            new().find().await,
            persistently!(repo).await.map(|_| repo.fetches),
            persistently!(block { call.fetch().await }).await.map(|_| call.fetches),
            persistently!(whole async { wait.fetch().await }).await.map(|_| wait.fetches),
            persistently!(
                whole || {
                    attempted.fetches += 1;
                    attempted.script.attempt().map(|_| attempted.fetches)
                }
            ),
        ]
    });
    assert_eq!(results.await.unwrap(), [const { Ok(3) }; 6]);
}

#[tokio::test(start_paused = true)]
async fn with_move_it_owns_the_bodys_and_the_options_variables() {
    let (mut repo, limit) = (Repo::new([BadConn, BadConn]), Arc::new(1_u8));
    let call =
        retry!(on = _ => constant(1s).max_retries(*limit), async move { repo.fetch().await });
    assert_eq!(tokio::spawn(call).await.unwrap(), Err(BadConn));
}

#[test]
fn a_question_mark_and_a_return_end_only_the_attempt() {
    let script = Script::failing([BadConn]);
    let named = retry!(error = anyhow::Error, on = BadConn => constant(0s).max_retries(1), || {
        script.attempt()?;
        Ok("done")
    });
    assert_eq!(named.unwrap(), "done");

    let mut attempts = 0;
    let typed = retry!(on = ErrorKind::TimedOut => constant(0s).max_retries(9), move || -> Result<u8, io::Error> {
        attempts += 1;
        if attempts < 3 {
            return Err(ErrorKind::TimedOut.into());
        }
        Ok(attempts)
    });
    assert_eq!((typed.unwrap(), attempts), (3, 0));
}

#[test]
fn a_budget_that_is_written_in_place_serves_every_run_of_its_block() {
    let script = Script::cycling([BadConn]);
    for _ in 0..10 {
        let run = retry!(on = _ => constant(0s).max_retries(3), budget = retro::Budget::new(2, 0.0), || script.attempt());
        assert_eq!(run, Err(BadConn));
    }
    assert_eq!(script.attempts(), 12);
}

#[cfg(feature = "tracing")]
#[test]
fn its_events_have_its_name_or_its_place_and_warn_after_quiets_the_first() {
    let (events, script) = (retro_tests::events::Events::record(), Script::cycling([BadConn]));
    let _ = retry!(on = _ => constant(0s).max_retries(3), name = "dial", warn_after = 2, || script.attempt());
    assert_eq!(
        events.take(&["message", "function", "attempt"]),
        ["retrying dial 3", "giving up dial 4"]
    );
    let (_, line) = (retry!(on = _ => stop, || script.attempt()), line!());
    assert_eq!(events.take(&["function"]), [format!("it::blocks:{line}")]);

    let caller =
        retro::caller!(error = DbError, on = _ => constant(0s).max_retries(2), warn_after = 1);
    caller.call(|| script.attempt()).unwrap_err();
    let _ = retry!(caller = caller, warn_after = 0, || script.attempt());
    assert_eq!(events.take(&["attempt"]), ["2", "3", "1", "2", "3"]);
}
