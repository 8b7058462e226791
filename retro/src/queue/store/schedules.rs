//! Firing schedules. Every worker that declares one visits it, and the first after a tick fires it.
//!
//! Each definition of a name has a row of its own, so that two of them do not reset each other.

use std::time::Duration;

use super::session::Intent;
use super::{Argument, Line, NewJob, Row, Store, millis};
use crate::queue::{Schedule, ScheduleRecord};

/// A worker visits each of its schedules at least this often, which shows that it is declared.
pub const LONGEST_ABSENCE: Duration = Duration::from_secs(30);
/// Three visits have been missed.
const UNDECLARED_AFTER: Duration = Duration::from_secs(90);

pub struct Declared {
    pub name: String,
    pub schedule: Schedule,
    pub job: NewJob,
}

/// One definition's row.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Standing {
    pub next_at: Option<i64>,
    /// By any definition of its name.
    pub fired_at: Option<i64>,
}

impl Standing {
    /// Says whether it fires. Missed ticks become one, unless another definition has fired since.
    pub fn advance(&mut self, schedule: &Schedule, now: i64) -> bool {
        let tick = self.next_at.take_if(|tick| *tick <= now);
        let fires = tick.is_some() && tick > self.fired_at;
        if fires {
            self.fired_at = Some(now);
        }
        self.next_at = self.next_at.or_else(|| schedule.tick_after(now));
        fires
    }
}

pub struct Visit {
    pub has_fired: bool,
    pub until_next: Duration,
}

impl Line {
    /// `None` if another worker is visiting. It is safe to repeat after any error.
    pub async fn visit(&mut self, declared: &Declared) -> sqlx::Result<Option<Visit>> {
        let Declared { name, schedule, job } = declared;
        let definition = schedule.to_string();
        let key: [Argument<'_>; 2] = [name.as_str().into(), definition.as_str().into()];
        let mut session = self.take().await?;
        let mut transaction = session.begin(Intent::Lock, self.patience).await?;
        let mut visit = None;
        if !transaction.rows(|sql| &sql.control.lock_schedule, &key[..1]).await?.is_empty() {
            let rows = transaction.rows(|sql| &sql.control.schedule, &key).await?;
            let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
            let now = row.integer(0)?;
            let mut standing =
                Standing { fired_at: row.optional_integer(1)?, next_at: row.optional_integer(2)? };
            let has_fired = standing.advance(schedule, now);
            if has_fired {
                // Its key skips the tick while the last one's job is unfinished.
                transaction.insert_all(std::slice::from_ref(job)).await?;
            }
            let [next_at, fired_at] =
                [standing.next_at, standing.fired_at].map(|it| it.unwrap_or(0));
            let row = [
                key[0],
                key[1],
                job.task.as_str().into(),
                next_at.into(),
                fired_at.into(),
                now.into(),
            ];
            transaction.execute(|sql| &sql.control.visit_schedule, &row).await?;
            let stale = [key[0], (now - millis(UNDECLARED_AFTER)).into()];
            transaction.execute(|sql| &sql.control.forget_definitions, &stale).await?;
            let until_next = standing.next_at.map(|at| Duration::from_millis(at.abs_diff(now)));
            visit = Some(Visit { has_fired, until_next: until_next.unwrap_or(Duration::MAX) });
        }
        transaction.commit().await?;
        self.keep(session);
        Ok(visit)
    }
}

impl Store {
    pub async fn schedules(&self) -> sqlx::Result<Vec<ScheduleRecord>> {
        if !self.is_current().await? {
            return Ok(Vec::new());
        }
        let read = |row: &Row| {
            Ok(ScheduleRecord {
                name: row.text(0)?.to_owned(),
                definition: row.text(1)?.to_owned(),
                task: row.text(2)?.to_owned(),
                next_at: row.optional_integer(3)?,
                fired_at: row.optional_integer(4)?,
                is_declared: row.integer(5)? <= millis(UNDECLARED_AFTER),
            })
        };
        self.rows(|sql| &sql.control.schedules, &[]).await?.iter().map(read).collect()
    }
}
