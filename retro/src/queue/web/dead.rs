//! Dead letters by their cause, and the members of one group.

use std::time::Duration;

use askama::Template;

use super::format;
use super::frame::{Frame, render};
use super::jobs::{Listing, PAGE};
use super::problem::{Answer, Problem};
use super::visit::Visit;
use crate::queue::DeadGroup;

#[derive(Template)]
#[template(path = "dead.html")]
struct Groups<'a> {
    frame: Frame,
    task: &'a str,
    age: Duration,
    groups: &'a [&'a DeadGroup],
    total_groups: u64,
    total_jobs: u64,
    /// From 1.
    page: usize,
    has_more: bool,
}

#[derive(Template)]
#[template(path = "group.html")]
struct Group<'a> {
    frame: Frame,
    age: Duration,
    group: &'a DeadGroup,
    listing: Listing,
}

#[derive(Template)]
#[template(path = "grouping.html")]
struct Grouping {
    frame: Frame,
}

pub(super) async fn groups(visit: Visit) -> Answer {
    let task = visit.task()?;
    let page = visit.text("page").unwrap_or("1").parse::<std::num::NonZeroUsize>();
    let page = page.map_err(|_| Problem::bad_request("A page's number is 1 or more."))?.get();
    let snapshot = visit.site.groups.get().await?;
    let frame = visit.frame.clone().awaiting(snapshot.is_incomplete());
    let Some(all) = &snapshot.value else { return still_grouping(frame) };

    let wanted: Vec<_> =
        all.iter().filter(|it| task.is_none_or(|task| task == it.task())).collect();
    // Jobs that were just replayed may be about to die again.
    let frame =
        if wanted.is_empty() && frame.refresh.is_none() { frame.refreshing(2) } else { frame };
    let pages = wanted.len().div_ceil(PAGE).max(1);
    let page = page.min(pages);
    Ok(render(&Groups {
        frame,
        task: task.unwrap_or_default(),
        age: snapshot.age,
        groups: wanted.chunks(PAGE).nth(page - 1).unwrap_or_default(),
        total_groups: wanted.len() as u64,
        total_jobs: wanted.iter().map(|group| size(group)).sum(),
        page,
        has_more: page < pages,
    }))
}

pub(super) async fn group(visit: Visit) -> Answer {
    let before = visit.before()?;
    let snapshot = visit.site.groups.get().await?;
    let frame = visit.frame.clone().awaiting(snapshot.is_incomplete());
    let Some(all) = &snapshot.value else { return still_grouping(frame) };
    let group = match member_of(all, visit.group()) {
        Err(_) if snapshot.is_reading => return still_grouping(frame),
        found => found?,
    };

    let end = group.ids().partition_point(|id| *id < before);
    let ids = &group.ids()[end.saturating_sub(PAGE + 1)..end];
    let listing = Listing::new(visit.site.reader.summaries(ids).await?, before);
    Ok(render(&Group { frame, age: snapshot.age, group, listing }))
}

pub(super) fn still_grouping(frame: Frame) -> Answer {
    Ok(render(&Grouping { frame: frame.refreshing(1) }))
}

pub(super) fn member_of<'a>(groups: &'a [DeadGroup], key: &str) -> Result<&'a DeadGroup, Problem> {
    let gone = "No dead letter is in that group. They may have been replayed or purged.";
    groups.iter().find(|group| group.key() == key).ok_or_else(|| Problem::not_found(gone))
}

pub(super) fn size(group: &DeadGroup) -> u64 {
    group.ids().len() as u64
}
