//! A task with its state, and one delivery to it from start to end.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Once};
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::lending::{Awaited, LENDER};
use super::{Delivery, Hold, Outcome, StepRequest};
use crate::CancellationToken;
use crate::queue::store::{Limits, PartitionLimits, Partitions, Rate, Task};
use crate::queue::{DeadReason, Queue};
use crate::time::timer::clamp;

type Running = Pin<Box<dyn Future<Output = Result<Outcome, Outcome>> + Send>>;

/// A task with its state, for [`Worker::register`](crate::queue::Worker::register).
///
/// A task's `handler` function makes one.
#[derive(Clone)]
#[must_use = "a handler does nothing until a worker registers it"]
pub struct Handler {
    pub(in crate::queue) task: Task,
    pub(in crate::queue) warned: Arc<Once>,
    run: Arc<dyn Fn(Delivery) -> Running + Send + Sync>,
}

/// What all the attempts of one worker share.
pub(crate) struct Environment {
    pub queue: Queue,
    pub lease: Duration,
    pub obeys_breakers: bool,
    pub shutdown: CancellationToken,
    pub(in crate::queue) steps: mpsc::UnboundedSender<StepRequest>,
    pub(in crate::queue) awaited: watch::Sender<Awaited>,
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handler").field(&self.task.name).finish()
    }
}

/// A `concurrency` and a `rate_limit`, in which the greatest count is no limit.
type Declared = (u64, (u64, Option<Duration>));

/// The limits of each partition, whether it is ordered, and how a payload names it.
type DeclaredPartitions = (Declared, bool, fn(&str) -> Result<String, String>);

/// The future's `Err` is an outcome too: it lets `?` end a delivery whose payload does not decode.
pub fn handler<S, F>(
    name: &'static str,
    state: S,
    declare: fn(&S) -> (Declared, Option<DeclaredPartitions>),
    run: fn(Arc<S>, Delivery) -> F,
) -> Handler
where
    S: Send + Sync + 'static,
    F: Future<Output = Result<Outcome, Outcome>> + Send + 'static,
{
    let read = |(concurrency, (jobs, span)): Declared| Limits {
        concurrency: Some(concurrency).filter(|most| *most < u64::MAX),
        rate: span.filter(|_| jobs < u64::MAX).map(|span| Rate { jobs, span }),
    };
    let (limits, partitions) = declare(&state);
    let partitions = partitions.map(|(limits, is_ordered, name)| {
        let concurrency = is_ordered.then_some(1).or(read(limits).concurrency);
        Partitions {
            each: PartitionLimits { limits: Limits { concurrency, ..read(limits) }, is_ordered },
            name,
        }
    });
    let state = Arc::new(state);
    Handler {
        task: Task { name, limits: read(limits), partitions },
        warned: Arc::new(Once::new()),
        run: Arc::new(move |delivery| Box::pin(run(Arc::clone(&state), delivery))),
    }
}

impl Handler {
    /// It ends only once the attempt has really stopped.
    pub(in crate::queue) fn deliver(
        &self,
        delivery: Delivery,
    ) -> impl Future<Output = Outcome> + use<> {
        let (hold, environment) = (Arc::clone(&delivery.hold), Arc::clone(&delivery.environment));
        let lender = (environment.awaited.clone(), hold.job.lease());
        let (partitions, attempt) =
            (self.task.partitions, LENDER.scope(lender, (self.run)(delivery)));
        let attempt = super::panics::RUNNING.scope(Arc::clone(&hold), attempt);
        // However the attempt ends, work that it left on other threads should stop.
        let stop_on_exit = hold.abandon.clone().drop_guard();
        async move {
            hold.mark_start();
            let has_no_partition =
                hold.job.partition.as_ref().is_some_and(|name| name.starts_with('#'));
            if let Some(Err(cause)) =
                partitions.filter(|_| has_no_partition).map(|it| it.of(&hold.job.payload))
            {
                return Outcome::dead(DeadReason::BadPayload, cause);
            }
            let ended = hold.abandon.run_until_cancelled(attempt).await;
            drop(stop_on_exit);
            if ended.is_none() || hold.has_timed_out() {
                until_stopped(&hold, &environment).await;
            }
            let outcome = ended.map_or(Outcome::Released, |(Ok(outcome) | Err(outcome))| outcome);
            match hold.journal.get() {
                Some(journal) => journal.complete(outcome),
                None => outcome,
            }
        }
    }
}

/// An attempt that was dropped may live on in blocking work, which a clone of its `Attempt` shows. The
/// job keeps its slot and its place meanwhile, for one lease at most and not into a shutdown.
async fn until_stopped(hold: &Hold, environment: &Environment) {
    const CHECK: Duration = Duration::from_millis(10);
    let Some(journal) = hold.journal.get().filter(|journal| !journal.has_bad_step()) else {
        return;
    };
    hold.renew_for(Some(environment.lease));
    let stopped = async {
        while Arc::strong_count(journal) > 1 && !environment.shutdown.is_cancelled() {
            tokio::time::sleep(CHECK).await;
        }
    };
    _ = tokio::time::timeout(clamp(environment.lease), stopped).await;
}
