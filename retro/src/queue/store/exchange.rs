//! A worker's main round trip: it hands in results and takes new jobs.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::session::{Intent, Transaction};
use super::{Argument, Claimed, Connection, Lease, Line, Row, Settlement, Tasks, json, millis};
use crate::events::HAS_READER;
use crate::queue::JobId;

/// What to claim.
pub struct Claim<'a> {
    pub tasks: &'a Tasks,
    pub most: usize,
    /// Beyond this many, it takes jobs only while none has lapsed or has a limit.
    pub free: usize,
    /// What those further jobs may hold. SQLite rewrites a row whole, so it takes no more than this.
    pub bytes_ahead: usize,
    pub lease: Duration,
    pub is_for_suspect: bool,
}

pub struct Exchanged {
    /// In the order in which they should start.
    pub claimed: Vec<Claimed>,
    /// The settlements that took effect. Successes are left out if nothing reads events.
    pub stored: HashSet<Lease>,
}

/// What took effect. Listing the successes too would cost a row for every job.
#[derive(Default)]
pub(super) struct Settled {
    successes: u64,
    pub others: Vec<Row>,
}

/// How long until a job is due, if any waits.
pub struct NextDue {
    pub ordinary: Option<Duration>,
    pub suspect: Option<Duration>,
}

impl Line {
    /// Safe to repeat after any error: a settlement that was applied no longer has the token.
    pub async fn exchange(
        &mut self,
        results: &[Settlement],
        claim: &Claim<'_>,
    ) -> sqlx::Result<Exchanged> {
        let involves_limits = self.involves_limits(results, claim).await?;
        let intent = if involves_limits { Intent::Lock } else { Intent::Write };
        let mut session = self.take().await?;
        let mut transaction = session.begin(intent, self.patience).await?;
        let (claimed, settled) = if involves_limits {
            let (claimed, settled, owed) =
                transaction.exchange_within_limits(results, claim).await?;
            transaction.commit().await?;
            owed.remember(claim.tasks);
            (claimed, settled)
        } else {
            let exchanged = transaction.exchange(results, claim).await?;
            transaction.commit().await?;
            exchanged
        };
        self.keep(session);
        let mut stored =
            settled.others.iter().map(Lease::read).collect::<sqlx::Result<HashSet<_>>>()?;
        if HAS_READER {
            // Events are not worth the jobs that have just been claimed.
            stored.extend(
                self.stored_successes(results, settled.successes).await.unwrap_or_default(),
            );
        }
        Ok(Exchanged { claimed, stored })
    }

    /// Nearly always they all took effect, and their `count` says so.
    async fn stored_successes(
        &mut self,
        results: &[Settlement],
        count: u64,
    ) -> sqlx::Result<Vec<Lease>> {
        let sent: Vec<Lease> =
            results.iter().filter(|it| it.output.is_some()).map(|it| it.lease).collect();
        if sent.len() as u64 == count {
            return Ok(sent);
        }
        let ids = json(&sent.iter().map(|lease| lease.job).collect::<Vec<_>>())?;
        self.read(|sql| &sql.succeeded, &[ids.as_str().into()])
            .await?
            .iter()
            .map(Lease::read)
            .collect()
    }

    /// Reads what was too large to come with the claim, of the jobs that are still the worker's.
    pub async fn fetch_bodies(&mut self, jobs: &mut [Claimed]) -> sqlx::Result<()> {
        let mut lacking: HashMap<JobId, &mut Claimed> =
            jobs.iter_mut().filter(|job| job.lacks_body).map(|job| (job.id, job)).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let ids = json(&lacking.keys().collect::<Vec<_>>())?;
        for row in self.read(|sql| &sql.bodies, &[ids.as_str().into()]).await? {
            let lease = Lease::read(&row)?;
            if let Some(job) = lacking.get_mut(&row.id()?).filter(|job| job.lease() == lease) {
                job.payload = row.text(2)?.to_owned();
                job.errors = row.optional_text(3)?.map(str::to_owned);
                job.lacks_body = false;
            }
        }
        Ok(())
    }

    /// It takes no lock.
    pub async fn next_due(&mut self, tasks: &Tasks) -> sqlx::Result<NextDue> {
        let mut all = self.next_due_of_limited(tasks).await?;
        for row in self.read(|sql| &sql.next_due, &[tasks.unlimited.as_str().into()]).await? {
            all.push(NextDue {
                ordinary: row.optional_integer(0)?.map(until),
                suspect: row.optional_integer(1)?.map(until),
            });
        }
        Ok(NextDue {
            ordinary: all.iter().filter_map(|due| due.ordinary).min(),
            suspect: all.iter().filter_map(|due| due.suspect).min(),
        })
    }
}

pub(super) fn until(millis: i64) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}

/// A reply of this size fits a socket's buffers, so the server need not wait for a paused worker.
const SMALL_REPLY: usize = 64 << 10;

impl Claim<'_> {
    /// `reply_bytes` is how much of the jobs' bodies may come back with it.
    fn arguments<'a>(&self, names: &'a str, reply_bytes: usize) -> [Argument<'a>; 5] {
        let number = |number: usize| i64::try_from(number).unwrap_or(i64::MAX).into();
        [
            names.into(),
            number(self.most),
            millis(self.lease).into(),
            i64::from(self.is_for_suspect).into(),
            number(reply_bytes / self.most.max(1)),
        ]
    }

    /// How many of these jobs it takes, from the front of their line.
    pub(super) fn count_taken(&self, jobs: &[Claimed]) -> usize {
        let unlapsed = jobs.iter().take_while(|job| job.lapses == 0).count();
        let ahead = jobs.iter().take(unlapsed).skip(self.free);
        let count = self.free + ahead.take_while(|job| job.limited.is_none()).count();
        count.min(self.most).min(Claimed::count_within(jobs, self.free, self.bytes_ahead))
    }
}

/// Most results are successes with no output on a first delivery, and a list of ids settles those
/// with much less work.
struct Batch {
    plain: String,
    others: Option<String>,
}

impl Batch {
    fn of(results: &[Settlement]) -> sqlx::Result<Self> {
        let is_plain = |result: &&Settlement| {
            result.lease.token == 1 && result.output.as_deref() == Some("null")
        };
        let (plain, others): (Vec<_>, Vec<_>) = results.iter().partition(is_plain);
        let plain: Vec<i64> = plain.iter().map(|result| result.lease.job).collect();
        Ok(Self {
            plain: json(&plain)?,
            others: (!others.is_empty()).then(|| json(&others)).transpose()?,
        })
    }
}

#[cfg(feature = "queue-postgres")]
fn exchange_statement(claim: &Claim<'_>, has_others: bool) -> super::Statement {
    match (claim.most, claim.tasks.has_one_unlimited, has_others) {
        (0, _, false) => |sql| &sql.exchange.without_claim[0],
        (0, _, true) => |sql| &sql.exchange.without_claim[1],
        (_, true, false) => |sql| &sql.exchange.for_one_task[0],
        (_, true, true) => |sql| &sql.exchange.for_one_task[1],
        (_, false, false) => |sql| &sql.exchange.for_many_tasks[0],
        (_, false, true) => |sql| &sql.exchange.for_many_tasks[1],
    }
}

impl Transaction<'_> {
    /// Settles, and claims for the tasks that have no limit.
    pub(super) async fn exchange(
        &mut self,
        results: &[Settlement],
        claim: &Claim<'_>,
    ) -> sqlx::Result<(Vec<Claimed>, Settled)> {
        match self.connection() {
            #[cfg(feature = "queue-postgres")]
            Connection::Postgres(_) => self.exchange_at_once(results, claim).await,
            // Its `RETURNING` cannot give a row's old values.
            #[cfg(feature = "queue-sqlite")]
            Connection::Sqlite(_) => {
                let settled = self.settle(results).await?;
                let mut jobs = self.choose(&claim.tasks.unlimited, claim).await?;
                jobs.truncate(claim.count_taken(&jobs));
                self.take(&mut jobs, claim).await?;
                Ok((jobs, settled))
            }
        }
    }

    #[cfg(feature = "queue-sqlite")]
    async fn settle(&mut self, results: &[Settlement]) -> sqlx::Result<Settled> {
        let (Batch { plain, others }, mut settled) = (Batch::of(results)?, Settled::default());
        if plain != "[]" {
            settled.successes = self.execute(|sql| &sql.succeed, &[plain.as_str().into()]).await?;
        }
        let Some(others) = others else { return Ok(settled) };
        if results.iter().all(|result| result.output.is_some()) {
            settled.successes += self.execute(|sql| &sql.settle, &[others.as_str().into()]).await?;
        } else {
            settled.others =
                self.rows(|sql| &sql.settle_and_list, &[others.as_str().into()]).await?;
            for row in &settled.others {
                settled.successes += row.count(2)?;
            }
        }
        Ok(settled)
    }

    /// One statement, so that a worker which is paused holds no lock. For the same reason its reply
    /// is small: the server commits only once that has been sent.
    #[cfg(feature = "queue-postgres")]
    async fn exchange_at_once(
        &mut self,
        results: &[Settlement],
        claim: &Claim<'_>,
    ) -> sqlx::Result<(Vec<Claimed>, Settled)> {
        let Batch { plain, others } = Batch::of(results)?;
        let free = i64::try_from(claim.free).unwrap_or(i64::MAX);
        let rest = [others.as_deref().unwrap_or("[]").into(), plain.as_str().into(), free.into()];
        let statement = exchange_statement(claim, others.is_some());
        let first = claim.arguments(&claim.tasks.unlimited, SMALL_REPLY);
        let rows = self.rows(statement, &[&first[..], &rest].concat()).await?;
        let (mut claimed, mut settled) = (Vec::new(), Settled::default());
        for row in rows {
            match (row.optional_integer(1)?, row.optional_text(2)?) {
                (None, _) => settled.successes += row.count(0)?,
                (_, None) => settled.others.push(row),
                _ => claimed.push(row),
            }
        }
        Ok((Claimed::read_in_line(&claimed)?, settled))
    }

    /// The first due jobs of the tasks in `names`, as they would be once taken.
    pub(super) async fn choose(
        &mut self,
        names: &str,
        claim: &Claim<'_>,
    ) -> sqlx::Result<Vec<Claimed>> {
        if claim.most == 0 || names == "[]" {
            return Ok(Vec::new());
        }
        let is_local = self.connection().statements().dialect.skip_locked.is_empty();
        let arguments = claim.arguments(names, if is_local { 4 << 20 } else { SMALL_REPLY });
        let mut jobs = Claimed::read_in_line(&self.rows(|sql| &sql.choose, &arguments).await?)?;
        jobs.truncate(claim.most);
        Ok(jobs)
    }

    pub(super) async fn take(
        &mut self,
        jobs: &mut [Claimed],
        claim: &Claim<'_>,
    ) -> sqlx::Result<()> {
        let Some(now) = jobs.iter().map(|job| job.claimed_at).max() else { return Ok(()) };
        jobs.iter_mut().for_each(|job| job.claimed_at = now);
        let ids = json(&jobs.iter().map(|job| job.id).collect::<Vec<_>>())?;
        let arguments = [ids.as_str().into(), now.into(), millis(claim.lease).into()];
        self.execute(|sql| &sql.take, &arguments).await.map(drop)
    }
}
