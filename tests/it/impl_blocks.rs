//! The attribute on an `impl` block.

use std::future::pending;
use std::time::Duration;

use async_trait::async_trait;
use retro::retro;
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, millis, secs};

struct Repo {
    script: Script,
    wait: Duration,
    hooks: Vec<&'static str>,
}

fn repo(errors: impl IntoIterator<Item = DbError>) -> Repo {
    Repo { script: Script::cycling(errors), wait: secs(1), hooks: Vec::new() }
}

#[retro(
    on = BadConn if shared.number() < 9 => constant(self.wait),
    on = Slow => constant(0s),
    max_retries = 2,
    timeout = 10s,
    attempt = shared,
    on_retry = |_| self.hooks.push("block"),
)]
impl Repo {
    #[retro]
    async fn count(&mut self) -> Result<usize, DbError> {
        self.script.attempt()
    }

    /// Documented.
    #[retro::retro(
        on = ErrNoRows => constant(3s),
        on = Slow => stop,
        max_retries = 3,
        attempt = own,
        on_retry = |_| self.hooks.push("method"),
    )]
    async fn find(&mut self) -> Result<usize, DbError> {
        assert_eq!(own.number(), shared.number());
        self.script.attempt()
    }

    #[cfg_attr(test, inline, retro(timeout = 1s => BadConn))]
    async fn hang(&mut self) -> Result<(), DbError> {
        self.script.attempt().unwrap_err();
        pending().await
    }

    #[retro(timeout = None)]
    fn blocking(&mut self) -> Result<usize, DbError> {
        self.script.attempt()
    }

    async fn charge(&self) -> Result<usize, DbError> {
        self.script.attempt()
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_marked_method_has_the_blocks_policy() {
    let mut repo = repo([BadConn]);
    assert_eq!((repo.charge().await, repo.script.attempts()), (Err(BadConn), 1));
    assert_eq!(repo.count().await, Err(BadConn));
    assert_eq!((repo.script.times(), repo.hooks), (vec![0, 0, 1000, 2000], vec!["block"; 2]));
}

#[tokio::test(start_paused = true)]
async fn a_method_refines_it() {
    let mut refined = repo([ErrNoRows, BadConn]);
    assert_eq!(refined.find().await, Err(BadConn));
    assert_eq!(refined.script.times(), [0, 3000, 4000, 7000]);
    assert_eq!(refined.hooks, ["block", "method"].repeat(3));

    let mut stopped = repo([Slow(retro::TimedOut)]);
    stopped.find().await.unwrap_err();
    assert_eq!(stopped.script.attempts(), 1);

    let mut hung = repo([Corrupt]);
    assert_eq!((hung.hang().await, hung.script.times()), (Err(BadConn), vec![0, 2000, 4000]));
}

#[test]
fn a_blocking_method_has_all_of_it_but_the_timeout() {
    let mut repo = Repo { wait: millis(1), ..repo([BadConn]) };
    assert_eq!((repo.blocking(), repo.script.attempts()), (Err(BadConn), 3));
}

#[async_trait]
trait Store<const ORDER: u8> {
    async fn load(&mut self) -> Result<usize, DbError>;
}

#[async_trait]
#[retro(on = BadConn => constant(self.wait).max_retries(1))]
impl Store<1> for Repo {
    #[retro(on = Corrupt if self.hooks.is_empty() => constant(2s))]
    async fn load(&mut self) -> Result<usize, DbError> {
        self.script.attempt()
    }
}

#[retro(on = BadConn => constant(self.wait).max_retries(1))]
#[async_trait]
impl Store<2> for Repo {
    #[retro(on = Corrupt if self.hooks.is_empty() => constant(2s))]
    async fn load(&mut self) -> Result<usize, DbError> {
        self.script.attempt()
    }
}

#[tokio::test(start_paused = true)]
async fn it_stacks_with_async_trait_in_either_order() {
    let mut repo = repo([BadConn, Corrupt, BadConn]);
    assert_eq!(Store::<1>::load(&mut repo).await, Err(BadConn));
    assert_eq!(Store::<2>::load(&mut repo).await, Err(BadConn));
    assert_eq!(repo.script.times(), [0, 1000, 3000, 3000, 4000, 6000]);
}

#[test]
fn it_finds_marks_in_macro_fragments() {
    struct Made<T>(T);
    macro_rules! block {
        ($mark:meta, $method:item) => {
            #[retro(on = BadConn => constant(0s), max_retries = 1)]
            impl<T: std::borrow::Borrow<Script>> Made<T> {
                $method

                #[$mark]
                fn second(script: T) -> Result<usize, DbError> {
                    script.borrow().attempt()
                }
            }
        };
    }
    block!(
        retro(max_retries = 2),
        #[retro]
        fn first(&self) -> Result<usize, DbError> {
            self.0.borrow().attempt()
        }
    );
    assert_eq!(Made(Script::failing([BadConn])).first(), Ok(2));
    assert_eq!(Made::second(Script::failing([BadConn, BadConn])), Ok(3));
}
