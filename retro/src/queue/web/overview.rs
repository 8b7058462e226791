//! The first page: tasks, the last hour, and schedules.

use std::collections::BTreeMap;
use std::time::Duration;

use askama::Template;

use super::cached::Snapshot;
use super::census::Census;
use super::chart::Chart;
use super::format;
use super::frame::{Frame, render};
use super::problem::Answer;
use super::visit::Visit;
use crate::queue::store::Limits;
use crate::queue::waiting::Fleet;
use crate::queue::{JobState, ScheduleRecord, Waiting};

#[derive(Template)]
#[template(path = "overview.html")]
struct Page {
    frame: Frame,
    census: Snapshot<Census>,
    chart: Option<Chart>,
    tasks: BTreeMap<String, Task>,
    schedules: Vec<ScheduleRecord>,
}

#[derive(Default)]
struct Task {
    is_paused: bool,
    oldest_due: Option<Duration>,
    limits: Vec<String>,
    waiting: Option<Waiting>,
}

pub(super) async fn show(visit: Visit) -> Answer {
    let (site, store) = (&visit.site, &visit.site.reader);
    let live =
        async { tokio::try_join!(Fleet::read(store), store.oldest_due(), store.schedules()) };
    let (census, live) = tokio::join!(site.census.get(), live);
    let (census, (fleet, due, schedules)) = (census?, live?);

    let counted = census.value.iter().flat_map(|census| census.tasks.keys());
    let mut tasks: BTreeMap<_, _> = counted.map(|name| (name.clone(), Task::default())).collect();
    for task in &fleet.tasks {
        let limits = describe(task.limits);
        tasks.insert(
            task.name.clone(),
            Task { is_paused: task.is_paused, limits, ..Task::default() },
        );
    }
    for (name, oldest_due) in due {
        let waiting =
            if oldest_due.is_some() { fleet.why_waiting(&name, None).await? } else { None };
        let task = tasks.entry(name).or_default();
        (task.oldest_due, task.waiting) = (oldest_due, waiting);
    }
    // It names only a task that is in that state, so that a link cannot make the page say anything.
    let named = visit.text("task").and_then(|name| tasks.get_key_value(name));
    let notice = match (visit.text("done"), named) {
        (Some("pause"), Some((name, task))) if task.is_paused => {
            Some(format!("Paused the task {name}. Its running attempts will finish."))
        }
        (Some("resume"), Some((name, task))) if !task.is_paused => {
            Some(format!("Resumed the task {name}."))
        }
        _ => None,
    };
    let frame = Frame { notice, ..visit.frame.clone() };
    let chart = census.value.as_ref().map(|census| Chart::new(census, frame.now));
    let frame = frame.refreshing(5).awaiting(census.is_incomplete());
    Ok(render(&Page { frame, census, chart, tasks, schedules }))
}

fn describe(Limits { concurrency, rate }: Limits) -> Vec<String> {
    let concurrency = concurrency.map(|jobs| format!("{} at once", format::number(jobs)));
    let rate =
        rate.map(|it| format!("{} in {}", format::number(it.jobs), format::exactly(it.span)));
    concurrency.into_iter().chain(rate).collect()
}
