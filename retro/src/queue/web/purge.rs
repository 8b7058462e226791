//! Purging a group or a job. The question carries the ids that it counted, so the answer deletes no others,
//! whichever of an application's servers it reaches.

use askama::Template;
use axum::Form;
use axum::extract::rejection::FormRejection;
use serde::Deserialize;

use super::actions::{change_jobs, go_to};
use super::dead::{member_of, still_grouping};
use super::format;
use super::frame::{Frame, render};
use super::problem::{Answer, Problem};
use super::visit::Visit;
use crate::queue::{DeadGroup, Error, JobId, JobRecord, JobState, Queue};

/// These fit in the 2 MB of a form that axum reads.
const MOST_AT_ONCE: usize = 250_000;

#[derive(Template)]
#[template(path = "purge.html")]
struct Question<'a> {
    frame: Frame,
    group: &'a DeadGroup,
    count: u64,
    counted: Counted,
}

#[derive(Template)]
#[template(path = "purge_job.html")]
struct QuestionOfJob {
    frame: Frame,
    job: JobRecord,
}

#[derive(Deserialize)]
pub(super) struct Counted {
    /// How far each id is from the one before, with dots between.
    gaps: String,
    /// When the last of them died. One that has died again since is another dead letter.
    until: i64,
}

pub(super) async fn ask(visit: Visit) -> Answer {
    if visit.frame.is_read_only {
        return Err(Problem::forbidden("These pages are read-only."));
    }
    let snapshot = visit.site.groups.get().await?;
    // The count must not change under someone who is reading it.
    let Some(all) = snapshot.value.filter(|_| !snapshot.is_reading) else {
        return still_grouping(visit.frame);
    };
    let group = member_of(&all, visit.group())?;
    let ids = &group.ids()[..group.ids().len().min(MOST_AT_ONCE)];
    let counted = Counted { gaps: to_gaps(ids), until: group.last_at };
    Ok(render(&Question { frame: visit.frame, group, count: ids.len() as u64, counted }))
}

pub(super) async fn ask_of_job(visit: Visit) -> Answer {
    if visit.frame.is_read_only {
        return Err(Problem::forbidden("These pages are read-only."));
    }
    let id = visit.job()?;
    match visit.site.reader.record(id).await?.ok_or(Error::UnknownJob(id))? {
        job if job.state == JobState::Dead => {
            Ok(render(&QuestionOfJob { frame: visit.frame, job }))
        }
        job => Err(Error::NotDead(id, job.state).into()),
    }
}

pub(super) async fn delete(visit: Visit, form: Result<Form<Counted>, FormRejection>) -> Answer {
    let unasked = || Problem::bad_request("A purge needs the form that counted its dead letters.");
    let Form(Counted { gaps, until }) = form.map_err(|_| unasked())?;
    let ids = from_gaps(&gaps).ok_or_else(unasked)?;
    let asked = ids.len() as u64;
    let purge = |queue: Queue| async move { Ok(queue.store.purge(&ids, until).await?) };
    let jobs = change_jobs(&visit, purge).await?;
    go_to(&visit, &format!("dead?done=purge&jobs={jobs}&left={}", asked - jobs))
}

fn to_gaps(ids: &[JobId]) -> String {
    let earlier = [JobId(0)].iter().chain(ids);
    let gaps = ids.iter().zip(earlier).map(|(id, earlier)| (id.0 - earlier.0).to_string());
    gaps.collect::<Vec<_>>().join(".")
}

fn from_gaps(gaps: &str) -> Option<Vec<JobId>> {
    let mut id = 0_i64;
    let next = |gap: &str| {
        id = id.checked_add(gap.parse().ok()?)?;
        Some(JobId(id))
    };
    gaps.split('.').map(next).collect()
}
