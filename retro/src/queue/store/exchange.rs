//! A worker's main round trip: it hands in results and takes new jobs.

use std::collections::HashSet;
use std::time::Duration;

use serde::Serialize;

use super::{Argument, Row, Session, Statement, json, millis};
#[cfg(feature = "queue-postgres")]
use super::{AsConnection, postgres::LARGE_BATCH};
use crate::queue::JobId;

/// What to claim.
pub struct Claim<'a> {
    /// A JSON array of task names.
    pub tasks: &'a str,
    pub most: usize,
    pub lease: Duration,
    pub isolated: bool,
    /// Whether it may take effect although the settlements beside it fail.
    #[cfg_attr(not(feature = "queue-postgres"), expect(dead_code))]
    pub is_independent: bool,
}

pub struct Exchanged {
    pub claimed: Vec<Claimed>,
    /// The settlements that took effect, apart from successes. An error only beside an independent
    /// claim.
    pub settled: sqlx::Result<HashSet<Lease>>,
}

/// An element of the `renew` statement's JSON argument.
#[derive(PartialEq, Eq, Hash, Serialize)]
pub struct Lease {
    pub job: i64,
    pub held: i64,
}

/// A job as one delivery got it.
pub struct Claimed {
    pub id: JobId,
    pub token: i64,
    pub task: String,
    pub payload: String,
    pub attempt: u64,
    pub requeues: u64,
    pub max_retries: Option<u64>,
    pub counts: Option<String>,
    pub errors: Option<String>,
    pub started_at: i64,
    pub claimed_at: i64,
}

impl Claimed {
    fn read(row: &Row) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.id()?,
            token: row.integer(1)?,
            task: row.text(2)?.to_owned(),
            payload: row.text(3)?.to_owned(),
            attempt: row.count(4)?,
            requeues: row.count(5)?,
            max_retries: row.optional_integer(6)?.map(i64::unsigned_abs),
            counts: row.optional_text(7)?.map(str::to_owned),
            errors: row.optional_text(8)?.map(str::to_owned),
            started_at: row.integer(9)?,
            claimed_at: row.integer(10)?,
        })
    }
}

/// How a delivery ended: an element of the `settle` statement's JSON argument.
#[derive(Default, Serialize)]
pub struct Settlement {
    pub job: i64,
    /// The delivery's token.
    pub held: i64,
    pub state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requeues: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counts: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errors: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
}

impl Session {
    /// Safe to repeat after any error: a settlement that was applied no longer has the token.
    pub async fn exchange(
        &mut self,
        settlements: &[Settlement],
        claim: &Claim<'_>,
    ) -> sqlx::Result<Exchanged> {
        let batch = json(settlements)?;
        let arguments: [Argument<'_>; 5] = [
            claim.tasks.into(),
            i64::try_from(claim.most).unwrap_or(i64::MAX).into(),
            millis(claim.lease).into(),
            i64::from(claim.isolated).into(),
            batch.as_str().into(),
        ];
        let (claim_arguments, settle_arguments) = arguments.split_at(4);
        let has_failures = settlements.iter().any(|settlement| settlement.output.is_none());
        let settle: Statement =
            if has_failures { |sql| &sql.settle_and_list } else { |sql| &sql.settle };
        let (rows, settled) = match self {
            #[cfg(feature = "queue-postgres")]
            Self::Dedicated { main, spare: Some(spare) }
                if claim.is_independent && settlements.len().min(claim.most) >= LARGE_BATCH =>
            {
                let (mut main, mut spare) = (main.as_connection(), spare.as_connection());
                let (rows, settled) = tokio::join!(
                    main.rows(|sql| &sql.claim, claim_arguments),
                    spare.rows(settle, settle_arguments),
                );
                (rows?, settled)
            }
            // With no open transaction, a worker that is paused holds no locks.
            #[cfg(feature = "queue-postgres")]
            Self::Dedicated { .. } => {
                let rows = self.connection().rows(|sql| &sql.settle_and_claim, &arguments).await?;
                let (claimed, settled) = rows.into_iter().partition(|row| row.text(2).is_ok());
                (claimed, Ok(settled))
            }
            _ => {
                let mut transaction = self.begin().await?;
                let settled = transaction.connection().rows(settle, settle_arguments).await?;
                let rows = transaction.connection().rows(|sql| &sql.claim, claim_arguments).await?;
                transaction.commit().await?;
                (rows, Ok(settled))
            }
        };
        let claimed = rows.iter().map(Claimed::read).collect::<sqlx::Result<_>>()?;
        let lease = |row: &Row| Ok(Lease { job: row.integer(0)?, held: row.integer(1)? });
        let settled = settled.and_then(|rows: Vec<Row>| rows.iter().map(lease).collect());
        Ok(Exchanged { claimed, settled })
    }
}
