//! Jobs by task, state and any text in them, newest first.

use askama::Template;

use super::format;
use super::frame::{Frame, render};
use super::problem::Answer;
use super::visit::Visit;
use crate::queue::search::LONGEST_SEARCH;
use crate::queue::waiting::Fleet;
use crate::queue::{JobId, JobRecord, JobState, Waiting};

pub const PAGE: usize = 50;

/// One page of a table of jobs.
pub struct Listing {
    pub jobs: Vec<JobRecord>,
    pub is_first: bool,
    /// Those that are stored as running, but whose worker is gone.
    pub lapsed: Vec<JobId>,
    /// The `before` of the next page.
    pub next: Option<JobId>,
}

impl Listing {
    /// `jobs` has one more than a page if there is a next.
    pub fn new(mut jobs: Vec<JobRecord>, before: JobId) -> Self {
        let has_more = jobs.len() > PAGE;
        jobs.truncate(PAGE);
        let next = jobs.last().map(JobRecord::id).filter(|_| has_more);
        Self { jobs, is_first: before == JobId(i64::MAX), lapsed: Vec::new(), next }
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
    search: &'a str,
    /// The job whose id the search is.
    offered: Option<JobId>,
    known_tasks: Vec<&'a str>,
    waiting: Option<Waiting>,
    partitions: Vec<(String, u64)>,
    listing: Listing,
}

pub(super) async fn list(visit: Visit) -> Answer {
    let (task, state, before) = (visit.task()?, visit.state()?, visit.before()?);
    let (store, search) = (&visit.site.reader, visit.text("search").unwrap_or_default().trim());
    let mut listing = if search.is_empty() {
        Listing::new(store.newest_summaries(task, state, before, PAGE + 1).await?, before)
    } else {
        let (jobs, next) =
            store.search((search, task, state), before, PAGE, LONGEST_SEARCH).await?;
        Listing { next, ..Listing::new(jobs, before) }
    };
    let offered = match visit.id("search").ok().flatten() {
        Some(id) => store.state(id).await?.and(Some(id)),
        None => None,
    };
    let fleet = Fleet::read(store).await?;
    listing.lapsed = listing
        .jobs
        .iter()
        .filter(|job| fleet.has_lost_its_worker(job))
        .map(JobRecord::id)
        .collect();
    let (mut waiting, mut partitions) = (None, Vec::new());
    if let Some(task) = task.filter(|_| search.is_empty()) {
        (waiting, partitions) =
            (fleet.why_waiting(task, None).await?, store.largest_partitions(task).await?);
    }
    Ok(render(&Page {
        frame: &visit.frame,
        task: task.unwrap_or_default(),
        state: state.map_or("", JobState::name),
        search,
        offered,
        known_tasks: fleet.tasks.iter().map(|task| &*task.name).collect(),
        waiting,
        partitions,
        listing,
    }))
}
