//! Jobs by task and state, newest first.

use askama::Template;

use super::format;
use super::frame::{Frame, render};
use super::problem::Answer;
use super::visit::Visit;
use crate::queue::{JobId, JobRecord, JobState};

pub const PAGE: usize = 50;

/// One page of a table of jobs.
pub struct Listing {
    pub jobs: Vec<JobRecord>,
    pub is_first: bool,
    /// The `before` of the next page.
    pub next: Option<JobId>,
}

impl Listing {
    /// `jobs` has one more than a page if there is a next.
    pub fn new(mut jobs: Vec<JobRecord>, before: JobId) -> Self {
        let has_more = jobs.len() > PAGE;
        jobs.truncate(PAGE);
        let next = jobs.last().map(JobRecord::id).filter(|_| has_more);
        Self { jobs, is_first: before == JobId(i64::MAX), next }
    }

    /// Why it is failing, if it is.
    pub fn trouble(&self, job: &JobRecord) -> Option<String> {
        let is_failing =
            matches!(job.state, JobState::Retrying | JobState::Rejected | JobState::Dead);
        job.errors.last().filter(|_| is_failing).map(ToString::to_string)
    }
}

#[derive(Template)]
#[template(path = "jobs.html")]
struct Page<'a> {
    frame: &'a Frame,
    task: &'a str,
    state: &'a str,
    known_tasks: Vec<String>,
    listing: Listing,
}

pub(super) async fn list(visit: Visit) -> Answer {
    let (task, state, before) = (visit.task()?, visit.state()?, visit.before()?);
    let store = &visit.site.reader;
    Ok(render(&Page {
        frame: &visit.frame,
        task: task.unwrap_or_default(),
        state: state.map_or("", JobState::name),
        known_tasks: store.tasks().await?.into_iter().map(|task| task.name).collect(),
        listing: Listing::new(store.newest_summaries(task, state, before, PAGE + 1).await?, before),
    }))
}
