//! The `&mut self` shape. tokio-retry and `Caller::call_async` cannot lend it to an attempt.

use std::sync::LazyLock;

use backon::{BlockingRetryable, RetryableWithContext};

use crate::measure::Group;
use crate::success::{case, pair};
use crate::work::*;

static CALLER: LazyLock<retro::Caller<Fault>> = LazyLock::new(
    || retro::caller!(error = Fault, on = Fault::Busy => exponential(2, 10ms).cap(1s).max_retries(3)),
);

struct Repo {
    queries: u64,
}

impl Repo {
    async fn bare(&mut self, id: u64) -> Outcome {
        self.queries += 1;
        Ok(fetch::<Fault>(id).await? + 1)
    }

    async fn by_hand(&mut self, id: u64) -> Outcome {
        let mut retries = 0;
        loop {
            match self.bare(id).await {
                Err(Fault::Busy) => {
                    tokio::time::sleep(next_wait(&mut retries).ok_or(Fault::Busy)?).await
                }
                result => return result,
            }
        }
    }

    #[retro::retro(on = Fault::Busy => exponential(2, 10ms).cap(1s).max_retries(3))]
    async fn attribute(&mut self, id: u64) -> Outcome {
        self.queries += 1;
        Ok(fetch::<Fault>(id).await? + 1)
    }

    #[retro::retro(caller = &CALLER)]
    async fn shared(&mut self, id: u64) -> Outcome {
        self.queries += 1;
        Ok(fetch::<Fault>(id).await? + 1)
    }

    async fn backon<'a>(&'a mut self, id: u64) -> Outcome {
        let attempt = |repo: &'a mut Self| async move {
            let result = repo.bare(id).await;
            (repo, result)
        };
        attempt.retry(backon_policy()).context(self).when(is_busy).await.1
    }

    fn blocking_bare(&mut self, id: u64) -> Outcome {
        self.queries += 1;
        Ok(query::<Fault>(id)? + 1)
    }

    fn blocking_by_hand(&mut self, id: u64) -> Outcome {
        let mut retries = 0;
        loop {
            match self.blocking_bare(id) {
                Err(Fault::Busy) => std::thread::sleep(next_wait(&mut retries).ok_or(Fault::Busy)?),
                result => return result,
            }
        }
    }

    #[retro::retro(on = Fault::Busy => exponential(2, 10ms).cap(1s).max_retries(3))]
    fn blocking_attribute(&mut self, id: u64) -> Outcome {
        self.queries += 1;
        Ok(query::<Fault>(id)? + 1)
    }

    #[retro::retro(caller = &CALLER)]
    fn blocking_shared(&mut self, id: u64) -> Outcome {
        self.queries += 1;
        Ok(query::<Fault>(id)? + 1)
    }

    fn blocking_caller(&mut self, id: u64) -> Result<u64, retro::Error<Fault>> {
        CALLER.call(|| self.blocking_bare(id))
    }

    fn blocking_backon(&mut self, id: u64) -> Outcome {
        BlockingRetryable::retry(|| self.blocking_bare(id), backon_policy()).when(is_busy).call()
    }

    fn blocking_retry(&mut self, id: u64) -> Outcome {
        retry::retry(retry_policy(), || sort(self.blocking_bare(id), is_busy))
            .map_err(|failure| failure.error)
    }
}

pub fn groups() -> [Group; 2] {
    macro_rules! awaited {
        ($name:literal, $method:ident) => {
            case!($name, [0], Some(size_of_val(&Repo { queries: 0 }.$method(0))), |id| complete(
                std::hint::black_box(&mut Repo { queries: 0 }).$method(id)
            ))
        };
    }
    macro_rules! blocking {
        ($name:literal, $method:ident) => {
            case!($name, [0], None, |id| std::hint::black_box(&mut Repo { queries: 0 }).$method(id))
        };
    }
    pair(
        "&mut self",
        vec![
            awaited!("bare", bare),
            awaited!("hand loop", by_hand),
            awaited!("#[retro]", attribute),
            awaited!("caller =", shared),
            awaited!("backon", backon),
        ],
        vec![
            blocking!("bare", blocking_bare),
            blocking!("hand loop", blocking_by_hand),
            blocking!("#[retro]", blocking_attribute),
            blocking!("caller =", blocking_shared),
            blocking!("Caller", blocking_caller),
            blocking!("backon", blocking_backon),
            blocking!("retry", blocking_retry),
        ],
    )
}
