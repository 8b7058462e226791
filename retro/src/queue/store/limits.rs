//! Claiming for a worker that has limited tasks.
//!
//! It locks a task, counts what the task has used in a second statement, and takes what is left.
//! In one statement, the count would predate the lock. A task whose lock is taken is left out, so
//! that no worker waits for another.

use std::collections::BTreeMap;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use super::exchange::{Settled, until};
use super::session::Transaction;
use super::{Claim, Claimed, Lease, Line, NextDue, Row, Settlement, Tasks, json};

/// Where a limited task stands.
struct Allowance {
    /// Its place among the worker's limited tasks.
    task: usize,
    /// How many more of its jobs may be claimed now.
    room: u64,
    /// When one could be, if that takes only time.
    due: NextDue,
}

impl Allowance {
    fn read(row: &Row, tasks: &Tasks) -> sqlx::Result<Self> {
        let task = tasks.place_of(row.text(0)?)?;
        let limits = tasks.limited[task].1;
        let left = |most: Option<u64>, used| most.unwrap_or(u64::MAX).saturating_sub(used);
        let slots = left(limits.concurrency, row.count(3)?);
        let starts = left(limits.rate.map(|rate| rate.jobs), row.count(4)?);
        let reopens = row.optional_integer(5)?.filter(|_| starts == 0).unwrap_or(0);
        let due = |column| -> sqlx::Result<_> {
            let due = row.optional_integer(column)?.filter(|_| slots > 0);
            Ok(due.map(|due| until(due.max(reopens))))
        };
        let due = NextDue { ordinary: due(1)?, suspect: due(2)? };
        Ok(Self { task, room: slots.min(starts), due })
    }

    fn has_jobs_for(&self, claim: &Claim<'_>) -> bool {
        let due = if claim.is_for_suspect { self.due.suspect } else { self.due.ordinary };
        claim.most > 0 && self.room > 0 && due == Some(Duration::ZERO)
    }
}

impl Tasks {
    fn place_of(&self, name: &str) -> sqlx::Result<usize> {
        self.limited.iter().position(|task| task.0 == name).ok_or(sqlx::Error::RowNotFound)
    }

    fn refunds(&self) -> MutexGuard<'_, BTreeMap<(usize, i64), i64>> {
        self.refunds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Line {
    async fn allowances(&mut self, tasks: &Tasks) -> sqlx::Result<Vec<Allowance>> {
        if tasks.limited.is_empty() {
            return Ok(Vec::new());
        }
        let rows =
            self.read(|sql| &sql.control.usage, &[tasks.limited_json.as_str().into()]).await?;
        rows.iter().map(|row| Allowance::read(row, tasks)).collect()
    }

    pub(super) async fn next_due_of_limited(
        &mut self,
        tasks: &Tasks,
    ) -> sqlx::Result<Vec<NextDue>> {
        Ok(self.allowances(tasks).await?.into_iter().map(|allowance| allowance.due).collect())
    }

    /// While its limited tasks have nothing to give, a worker exchanges as one that has none.
    pub(super) async fn involves_limits(
        &mut self,
        results: &[Settlement],
        claim: &Claim<'_>,
    ) -> sqlx::Result<bool> {
        if results.iter().any(|result| result.limited.is_some()) {
            return Ok(true);
        }
        Ok(claim.most > 0
            && self.allowances(claim.tasks).await?.iter().any(|it| it.has_jobs_for(claim)))
    }
}

/// Refunds that must wait for the lock of their task. They are owed once the transaction commits.
pub(super) struct Owed(BTreeMap<(usize, i64), i64>);

impl Owed {
    pub fn remember(self, tasks: &Tasks) {
        *tasks.refunds() = self.0;
    }
}

impl Transaction<'_> {
    /// After an error some refunds are lost, which can only make a task wait.
    pub(super) async fn exchange_within_limits(
        &mut self,
        results: &[Settlement],
        claim: &Claim<'_>,
    ) -> sqlx::Result<(Vec<Claimed>, Settled, Owed)> {
        let tasks = claim.tasks;
        let settled = match results {
            [] => Settled::default(),
            _ => self.exchange(results, &Claim { most: 0, ..*claim }).await?.1,
        };
        let limited = [tasks.limited_json.as_str().into()];
        let locked = self.rows(|sql| &sql.control.lock_limits, &limited).await?;
        let locked: Vec<usize> =
            locked.iter().map(|row| tasks.place_of(row.text(0)?)).collect::<Result<_, _>>()?;
        let owed = self.refund(tasks, &locked, refunds(tasks, results, &settled)?).await?;

        let mut candidates = Vec::new();
        for row in self.rows(|sql| &sql.control.usage, &limited).await? {
            let allowance = Allowance::read(&row, tasks)?;
            if locked.contains(&allowance.task) && allowance.has_jobs_for(claim) {
                candidates.extend(self.choose_limited(&allowance, claim).await?);
            }
        }
        let mut jobs = self.merge_with_unlimited(candidates, claim).await?;
        self.take(&mut jobs, claim).await?;
        self.count_claims(tasks, &jobs).await?;
        Ok((jobs, settled, owed))
    }

    /// One more than there are slots for shows where fetching ahead must stop.
    async fn choose_limited(
        &mut self,
        allowance: &Allowance,
        claim: &Claim<'_>,
    ) -> sqlx::Result<Vec<Claimed>> {
        let name = json(&[claim.tasks.limited[allowance.task].0])?;
        let room = usize::try_from(allowance.room).unwrap_or(usize::MAX);
        let most = room.min(claim.free.saturating_add(1)).min(claim.most);
        let mut jobs = self.choose(&name, &Claim { most, ..*claim }).await?;
        jobs.iter_mut().for_each(|job| job.limited = Some(allowance.task));
        Ok(jobs)
    }

    async fn merge_with_unlimited(
        &mut self,
        mut jobs: Vec<Claimed>,
        claim: &Claim<'_>,
    ) -> sqlx::Result<Vec<Claimed>> {
        // The limited jobs may well end the claim, so a few of the others are read before many.
        let few = if jobs.len() > claim.free { claim.free + 1 } else { claim.most };
        let mut most = few.min(claim.most);
        loop {
            jobs.extend(self.choose(&claim.tasks.unlimited, &Claim { most, ..*claim }).await?);
            jobs.sort_unstable_by_key(Claimed::place_in_line);
            let count = claim.count_taken(&jobs);
            if most == claim.most || count < most {
                jobs.truncate(count);
                return Ok(jobs);
            }
            jobs.retain(|job| job.limited.is_some());
            most = claim.most;
        }
    }

    async fn count_claims(&mut self, tasks: &Tasks, jobs: &[Claimed]) -> sqlx::Result<()> {
        for (task, (name, limits)) in tasks.limited.iter().enumerate() {
            let mut claimed = jobs.iter().filter(|job| job.limited == Some(task));
            let Some((rate, first)) = limits.rate.zip(claimed.next()) else { continue };
            let (at, count) = (rate.round_up(first.claimed_at), 1 + claimed.count() as i64);
            let arguments = [(*name).into(), at.into(), count.into(), rate.counted_for().into()];
            self.execute(|sql| &sql.control.count_claims, &arguments).await?;
            self.execute(|sql| &sql.control.forget_claims, &[(*name).into()]).await?;
        }
        Ok(())
    }

    async fn refund(
        &mut self,
        tasks: &Tasks,
        locked: &[usize],
        mut refunds: BTreeMap<(usize, i64), i64>,
    ) -> sqlx::Result<Owed> {
        for (&(task, at), &count) in refunds.iter().filter(|((task, _), _)| locked.contains(task)) {
            let arguments = [tasks.limited[task].0.into(), at.into(), count.into()];
            self.execute(|sql| &sql.control.refund_claims, &arguments).await?;
        }
        refunds.retain(|(task, _), _| !locked.contains(task));
        Ok(Owed(refunds))
    }
}

/// A job that went back unstarted gives its share of the rate back. Otherwise the jobs that wait
/// for one host's breaker would use up the rate of all hosts.
fn refunds(
    tasks: &Tasks,
    results: &[Settlement],
    settled: &Settled,
) -> sqlx::Result<BTreeMap<(usize, i64), i64>> {
    let stored = settled.others.iter().map(Lease::read).collect::<sqlx::Result<Vec<_>>>()?;
    let mut refunds = std::mem::take(&mut *tasks.refunds());
    let unstarted = results.iter().filter(|it| it.back_to.is_some() && stored.contains(&it.lease));
    for claim in unstarted.filter_map(|result| result.limited) {
        if let Some(rate) = tasks.limited[claim.task].1.rate {
            *refunds.entry((claim.task, rate.round_up(claim.at))).or_default() += 1;
        }
    }
    Ok(refunds)
}
