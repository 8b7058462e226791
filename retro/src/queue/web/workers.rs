//! The live workers, and what they run.

use askama::Template;

use super::format;
use super::frame::{Frame, render};
use super::problem::Answer;
use super::visit::Visit;
use crate::queue::store::StoredWorker;

#[derive(Template)]
#[template(path = "workers.html")]
struct Page {
    frame: Frame,
    workers: Vec<StoredWorker>,
}

pub(super) async fn list(Visit { site, frame, .. }: Visit) -> Answer {
    let mut workers = site.reader.live_workers().await?;
    workers.sort_by_key(|worker| worker.started_at);
    Ok(render(&Page { frame: frame.refreshing(5), workers }))
}
