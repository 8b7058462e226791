//! One job: its payload, its output and its attempts.

use std::collections::BTreeMap;

use askama::Template;
use serde_json::value::RawValue;

use super::actions::go_to;
use super::format;
use super::frame::{Frame, render};
use super::problem::{Answer, Problem};
use super::visit::Visit;
use crate::queue::{Error, JobRecord, JobState, Priority};

/// A browser labours over much more.
const MOST_SHOWN: usize = 100_000;

#[derive(Template)]
#[template(path = "job.html")]
struct Page<'a> {
    frame: Frame,
    job: &'a JobRecord,
    /// As they are stored, so that no number is rounded. None if the payload is shown as one text.
    parameters: Option<BTreeMap<String, &'a RawValue>>,
}

pub(super) async fn show(visit: Visit) -> Answer {
    let id = visit.job()?;
    let job = visit.site.reader.record(id).await?.ok_or(Error::UnknownJob(id))?;
    let payload = Some(job.payload()).filter(|payload| payload.len() <= MOST_SHOWN);
    let parameters = payload.and_then(|payload| serde_json::from_str(payload).ok());
    let frame = if job.state.is_finished() { visit.frame } else { visit.frame.refreshing(2) };
    Ok(render(&Page { frame, job: &job, parameters }))
}

pub(super) async fn find(visit: Visit) -> Answer {
    let id = visit.id("id")?.ok_or_else(|| Problem::bad_request("Type a job's id to find it."))?;
    go_to(&visit, &format!("jobs/{id}"))
}
