//! Changes to the queue. Each ends in a redirect to a page that says what was done.

use std::sync::Arc;

use axum::response::{IntoResponse, Redirect};

use super::dead::member_of;
use super::format::{counted, number};
use super::problem::{Answer, Problem};
use super::visit::Visit;
use crate::queue::{Error, Queue, groups};

/// Only fixed words and numbers, so that a link cannot make the page say anything.
pub(super) fn notice(visit: &Visit) -> Option<String> {
    let count = |name| visit.text(name).and_then(|text| text.parse::<u64>().ok());
    let of_group = |verb: &str, why_not: &str| {
        let done = format!("{verb} {}.", counted(count("jobs")?, "dead letter"));
        Some(match count("left")? {
            0 => done,
            left => format!("{done} Left out: {}, {why_not}.", number(left)),
        })
    };
    match visit.text("done")? {
        "pause" => Some("Paused the task. Its running attempts will finish.".to_owned()),
        "pause-unknown" => Some("Paused a name that no worker or job has.".to_owned()),
        "resume" => Some("Resumed the task.".to_owned()),
        "cancel" => Some("Cancelled the job.".to_owned()),
        "replay" => Some("Replayed the job.".to_owned()),
        "replay-group" => {
            of_group("Replayed", "no longer dead, or with a unique key that is in use")
        }
        "purge" => of_group("Purged", "replayed or purged since they were counted"),
        _ => None,
    }
}

pub(super) async fn pause(visit: Visit) -> Answer {
    let is_known = visit.site.queue.pause(visit.task()?.unwrap_or_default()).await?;
    go_to(&visit, if is_known { "overview?done=pause" } else { "overview?done=pause-unknown" })
}

pub(super) async fn resume(visit: Visit) -> Answer {
    visit.site.queue.resume(visit.task()?.unwrap_or_default()).await?;
    go_to(&visit, "overview?done=resume")
}

pub(super) async fn cancel(visit: Visit) -> Answer {
    let id = visit.job()?;
    let cancel = move |queue: Queue| async move {
        let job = queue.handle::<()>(id).await?;
        match job.cancel().await? {
            true => Ok(()),
            false => Err(Problem::conflict(format!("Job {id} is already {}.", job.state().await?))),
        }
    };
    change_jobs(&visit, cancel).await?;
    go_to(&visit, &format!("jobs/{id}?done=cancel"))
}

pub(super) async fn replay(visit: Visit) -> Answer {
    let id = visit.job()?;
    change_jobs(&visit, move |queue| async move { Ok(queue.replay(id).await?) }).await?;
    go_to(&visit, &format!("jobs/{id}?done=replay"))
}

/// It takes the group as it is now, so those that died since the page was read run again too.
pub(super) async fn replay_group(visit: Visit) -> Answer {
    let groups = groups::read(&visit.site.reader, None).await;
    let groups = groups.map_err(|error| Problem::from(error).before_any_change())?;
    let ids = member_of(&groups, visit.group())?.ids().to_vec();
    let asked = ids.len() as u64;
    let replay = |queue: Queue| async move { Ok(queue.replay_listed(&ids).await?) };
    let jobs = change_jobs(&visit, replay).await?;
    go_to(&visit, &format!("dead?done=replay-group&jobs={jobs}&left={}", asked - jobs))
}

/// Runs to its end even if the browser goes away.
pub(super) async fn change_jobs<T: Send + 'static, F>(
    visit: &Visit,
    change: impl FnOnce(Queue) -> F,
) -> Result<T, Problem>
where
    F: Future<Output = Result<T, Problem>> + Send + 'static,
{
    let (site, change) = (Arc::clone(&visit.site), change(visit.site.queue.clone()));
    let changed = tokio::spawn(async move {
        let result = change.await;
        site.census.forget();
        site.groups.forget();
        result
    });
    changed.await.map_err(|error| Error::Database(std::io::Error::from(error).into()))?
}

pub(super) fn go_to(visit: &Visit, page: &str) -> Answer {
    Ok(Redirect::to(&format!("{}/{page}", visit.frame.base)).into_response())
}
