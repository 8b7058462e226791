//! A worker's main round trip: it hands in results and takes new jobs.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::session::{Intent, Transaction};
use super::{Argument, Claimed, Connection, Lease, Line, Row, Settlement, json, millis};
use crate::events::HAS_READER;
use crate::queue::JobId;

/// The names that a worker has registered.
pub struct Tasks {
    json: String,
    #[cfg_attr(not(feature = "queue-postgres"), expect(dead_code))]
    is_one: bool,
}

impl Tasks {
    pub fn new<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> Self {
        Self { is_one: names.len() == 1, json: serde_json::Value::from_iter(names).to_string() }
    }
}

/// What to claim.
pub struct Claim<'a> {
    pub tasks: &'a Tasks,
    pub most: usize,
    /// Beyond this many, it takes jobs only while none has lapsed.
    pub free: usize,
    /// What those further jobs may hold. SQLite rewrites a row whole, so it takes no more than this.
    #[cfg_attr(not(feature = "queue-sqlite"), expect(dead_code))]
    pub bytes_ahead: usize,
    pub lease: Duration,
    pub is_for_suspect: bool,
}

pub struct Exchanged {
    /// In the order in which they were due.
    pub claimed: Vec<Claimed>,
    /// The settlements that took effect. Successes are left out if nothing reads events.
    pub stored: HashSet<Lease>,
}

/// What took effect. Listing the successes too would cost a row for every job.
#[derive(Default)]
struct Settled {
    successes: u64,
    others: Vec<Row>,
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
        let mut session = self.take().await?;
        let mut transaction = session.begin(Intent::Write, self.patience).await?;
        let (claimed, settled) = match transaction.connection() {
            #[cfg(feature = "queue-postgres")]
            Connection::Postgres(_) => transaction.exchange_at_once(results, claim).await?,
            #[cfg(feature = "queue-sqlite")]
            Connection::Sqlite(_) => {
                let settled = transaction.settle(results).await?;
                (transaction.choose_then_take(claim).await?, settled)
            }
        };
        transaction.commit().await?;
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
        let rows = self.read(|sql| &sql.next_due, &[tasks.json.as_str().into()]).await?;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        let until = |millis: i64| Duration::from_millis(millis.try_into().unwrap_or(0));
        Ok(NextDue {
            ordinary: row.optional_integer(0)?.map(until),
            suspect: row.optional_integer(1)?.map(until),
        })
    }
}

impl Claim<'_> {
    /// `reply_bytes` is how much of the jobs' bodies may come back with it.
    fn arguments(&self, reply_bytes: usize) -> [Argument<'_>; 5] {
        let number = |number: usize| i64::try_from(number).unwrap_or(i64::MAX).into();
        [
            self.tasks.json.as_str().into(),
            number(self.most),
            millis(self.lease).into(),
            i64::from(self.is_for_suspect).into(),
            number(reply_bytes / self.most.max(1)),
        ]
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

impl Transaction<'_> {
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
    /// fits a socket's buffers: the server commits only once that has been sent.
    #[cfg(feature = "queue-postgres")]
    async fn exchange_at_once(
        &mut self,
        results: &[Settlement],
        claim: &Claim<'_>,
    ) -> sqlx::Result<(Vec<Claimed>, Settled)> {
        let Batch { plain, others } = Batch::of(results)?;
        let free = i64::try_from(claim.free).unwrap_or(i64::MAX);
        let rest = [others.as_deref().unwrap_or("[]").into(), plain.as_str().into(), free.into()];
        let statement: super::Statement = match claim.tasks.is_one {
            true => |sql| &sql.exchange_for_one,
            false => |sql| &sql.exchange_for_many,
        };
        let rows = self.rows(statement, &[&claim.arguments(64 << 10)[..], &rest].concat()).await?;
        let (mut claimed, mut settled) = (Vec::new(), Settled::default());
        for row in rows {
            match (row.optional_integer(1)?, row.optional_text(2)?) {
                (None, _) => settled.successes = row.count(0)?,
                (_, None) => settled.others.push(row),
                _ => claimed.push(row),
            }
        }
        Ok((Claimed::read_in_line(&claimed)?, settled))
    }

    /// SQLite's `RETURNING` cannot give a row's old values.
    #[cfg(feature = "queue-sqlite")]
    async fn choose_then_take(&mut self, claim: &Claim<'_>) -> sqlx::Result<Vec<Claimed>> {
        if claim.most == 0 {
            return Ok(Vec::new());
        }
        let rows = self.rows(|sql| &sql.choose, &claim.arguments(4 << 20)).await?;
        let mut jobs = Claimed::read_in_line(&rows)?;
        jobs.truncate(jobs.iter().take_while(|job| job.lapses == 0).count().max(claim.free));
        jobs.truncate(Claimed::count_within(&jobs, claim.free, claim.bytes_ahead));
        if let Some(first) = jobs.first() {
            let ids = json(&jobs.iter().map(|job| job.id).collect::<Vec<_>>())?;
            let arguments =
                [ids.as_str().into(), first.claimed_at.into(), millis(claim.lease).into()];
            self.execute(|sql| &sql.take, &arguments).await?;
        }
        Ok(jobs)
    }
}
