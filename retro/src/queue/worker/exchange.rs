//! Claims and settles. After a failure it pauses and gives the results back, to be sent again.

use std::collections::HashSet;
use std::time::Duration;

use super::backoff::Backoff;
use super::scheduler::Request;
use crate::CancellationToken;
use crate::queue::store::failure::{is_refusal, is_timeout, may_pass};
use crate::queue::store::{
    Claim, Claimed, Exchanged, Lease, Line, NextDue, Role, Settlement, Store, Tasks,
};

/// From this size a batch costs the server more than a flush does, so it pays to settle and claim
/// on two of its cores, in two commits.
const LARGE_BATCH: usize = 64;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Exchange {
    store: Store,
    line: Line,
    /// For settling beside a claim.
    spare: Line,
    tasks: Tasks,
    lease: Duration,
    shutdown: CancellationToken,
    backoff: Backoff,
    /// The last round went through, so a quick look shows that any trouble is over.
    is_current: bool,
}

/// What came of one round.
#[derive(Default)]
pub struct Round {
    /// `None` if the claim was not made.
    pub claimed: Option<Vec<Claimed>>,
    pub stored: HashSet<Lease>,
    /// The results that the database has seen, whether or not they took effect.
    pub recorded: Vec<Settlement>,
    /// Those that it will never take, each with its reason.
    pub refused: Vec<(Settlement, String)>,
    pub unsent: Vec<Settlement>,
}

impl Exchange {
    pub fn new(store: &Store, tasks: Tasks, lease: Duration, shutdown: CancellationToken) -> Self {
        let line = || Line::new(store, Role::Ordinary, first_patience(store, lease));
        let backoff = Backoff::new(module_path!(), LONGEST_PAUSE.min(lease / 4));
        Self {
            store: store.clone(),
            line: line(),
            spare: line(),
            tasks,
            lease,
            shutdown,
            backoff,
            is_current: true,
        }
    }

    /// `None` after a failure that may pass.
    pub async fn look(&mut self) -> sqlx::Result<Option<NextDue>> {
        let start = std::time::Instant::now();
        let next_due = self.line.next_due(&self.tasks).await;
        let first = first_patience(&self.store, self.lease);
        if next_due.is_ok() && start.elapsed() < first / 2 && self.is_current {
            (self.line.patience, self.spare.patience) = (first, first);
            self.backoff.reset();
        }
        self.outlive("look", next_due).await
    }

    pub async fn round(
        &mut self,
        mut results: Vec<Settlement>,
        request: Request,
    ) -> sqlx::Result<Round> {
        results
            .iter_mut()
            .flat_map(Settlement::texts)
            .for_each(|text| self.store.fit_encoding(text));
        let mut round = Round { unsent: results, ..Round::default() };
        let sent = match self.send(&mut round, request).await {
            Err(error) if is_refusal(&error) && !round.unsent.is_empty() => {
                self.sift(&mut round).await
            }
            sent => sent,
        };
        self.is_current = sent.is_ok();
        if self.is_current {
            self.backoff.reset();
        }
        // What has been claimed must not wait out a pause.
        match (sent, &mut round.claimed) {
            (Err(error), Some(_)) if may_pass(&error) => {}
            (sent, _) => _ = self.outlive("exchange", sent).await?,
        }
        if let Some(claimed) = &mut round.claimed {
            let fetched = self.line.fetch_bodies(within_bytes(claimed, request)).await;
            self.outlive("fetch", fetched).await?;
        }
        Ok(round)
    }

    async fn send(&mut self, round: &mut Round, request: Request) -> sqlx::Result<()> {
        // With nothing to record, a database that is down must not delay a shutdown.
        if round.unsent.is_empty() && self.store.has_row_locks() && !self.line.is_connected() {
            let Some(connected) = self.shutdown.run_until_cancelled(self.line.connect()).await
            else {
                return Ok(());
            };
            connected?;
        }
        let Request { most, free, bytes_ahead, is_for_suspect, is_independent } = request;
        let claim = Claim {
            tasks: &self.tasks,
            most,
            free,
            bytes_ahead,
            lease: self.lease,
            is_for_suspect,
        };
        let is_large = most.min(round.unsent.len()) >= LARGE_BATCH;
        // A limited task's results make room for its claim.
        let is_independent = is_independent && round.unsent.iter().all(|it| it.limited.is_none());
        if !(is_large && is_independent && self.store.has_row_locks()) {
            let Exchanged { claimed, stored } = self.line.exchange(&round.unsent, &claim).await?;
            (round.claimed, round.stored) = (Some(claimed), stored);
            round.recorded.append(&mut round.unsent);
            return Ok(());
        }
        let nothing = Claim { most: 0, ..claim };
        let (claimed, settled) = tokio::join!(
            self.line.exchange(&[], &claim),
            self.spare.exchange(&round.unsent, &nothing)
        );
        let claimed = claimed.map(|exchanged| round.claimed = Some(exchanged.claimed));
        round.stored = settled?.stored;
        round.recorded.append(&mut round.unsent);
        claimed
    }

    /// One result can fail a whole batch, so each is sent alone.
    async fn sift(&mut self, round: &mut Round) -> sqlx::Result<()> {
        let nothing = Claim {
            tasks: &self.tasks,
            most: 0,
            free: 0,
            bytes_ahead: 0,
            lease: self.lease,
            is_for_suspect: false,
        };
        while let Some(result) = round.unsent.pop() {
            match self.line.exchange(std::slice::from_ref(&result), &nothing).await {
                Ok(exchanged) => {
                    round.stored.extend(exchanged.stored);
                    round.recorded.push(result);
                }
                Err(error) if is_refusal(&error) => round.refused.push((result, error.to_string())),
                Err(error) => {
                    round.unsent.push(result);
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Pauses after a failure that may pass. A statement that ran out of time gets longer next
    /// time, in case the database is only slow.
    async fn outlive<T>(
        &mut self,
        function: &str,
        result: sqlx::Result<T>,
    ) -> sqlx::Result<Option<T>> {
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) if may_pass(&error) => error,
            Err(error) => return Err(error),
        };
        if is_timeout(&error) {
            let patience = self.line.patience.saturating_mul(2).min(self.store.timeout);
            (self.line.patience, self.spare.patience) = (patience, patience);
        }
        tokio::time::sleep(self.backoff.after(function, &error)).await;
        Ok(None)
    }
}

/// Short, so that a silent connection is replaced inside the lease.
fn first_patience(store: &Store, lease: Duration) -> Duration {
    (lease / 3).max(Duration::from_secs(1)).min(store.timeout)
}

/// The jobs that the worker has the memory for. The others stay without a body, and go back.
fn within_bytes(claimed: &mut [Claimed], request: Request) -> &mut [Claimed] {
    let count = Claimed::count_within(claimed, request.free, request.bytes_ahead);
    let (kept, surplus) = claimed.split_at_mut(count);
    surplus.iter_mut().for_each(|job| job.lacks_body = true);
    kept
}
