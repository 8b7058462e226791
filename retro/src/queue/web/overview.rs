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
use crate::queue::{JobState, ScheduleRecord};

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
}

pub(super) async fn show(Visit { site, frame, .. }: Visit) -> Answer {
    let store = &site.reader;
    let live = async { tokio::try_join!(store.tasks(), store.oldest_due(), store.schedules()) };
    let (census, live) = tokio::join!(site.census.get(), live);
    let (census, (stored, due, schedules)) = (census?, live?);

    let counted = census.value.iter().flat_map(|census| census.tasks.keys());
    let mut tasks: BTreeMap<_, _> = counted.map(|name| (name.clone(), Task::default())).collect();
    for task in stored {
        let limits = describe(task.limits);
        tasks.insert(task.name, Task { is_paused: task.is_paused, oldest_due: None, limits });
    }
    for (name, oldest_due) in due {
        tasks.entry(name).or_default().oldest_due = oldest_due;
    }
    let chart = census.value.as_ref().map(|census| Chart::new(census, frame.now));
    let frame = frame.refreshing(5).awaiting(&census);
    Ok(render(&Page { frame, census, chart, tasks, schedules }))
}

fn describe(Limits { concurrency, rate }: Limits) -> Vec<String> {
    let concurrency = concurrency.map(|jobs| format!("{} at once", format::number(jobs)));
    let rate =
        rate.map(|it| format!("{} in {}", format::number(it.jobs), format::exactly(it.span)));
    concurrency.into_iter().chain(rate).collect()
}
