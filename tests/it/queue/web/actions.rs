//! What each action changes, and what it leaves.

use retro::queue::JobState::{Cancelled, Dead, Pending};
use retro_tests::store::{Store, start};
use retro_tests::tasks::{fail, run_all, worker};
use retro_tests::{eventually, on_both_stores};

use super::{everything, ids_in, populate, purge_form, serve, unavailable};

on_both_stores!(
    replaying_a_group_leaves_the_others,
    a_purge_deletes_only_what_it_counted,
    an_action_that_cannot_be_done_says_why,
    a_form_that_is_sent_twice_says_what_the_first_did,
    a_search_is_plain_text,
);

async fn replaying_a_group_leaves_the_others(store: Store) {
    let queue = store.open().await;
    let (group, pages) = (populate(&queue).await, serve(&queue).await);
    pages.get("/dead").await.assert(200, "4 jobs died of 2 causes");
    let done = pages.post(&format!("{group}/replay"), "").await;
    assert_eq!(ids_in(&queue, Pending).await, [1, 2, 3, 6]);
    let next = pages.get(done.header("location")).await;
    next.assert(200, "Replayed 3 dead letters.");
    next.assert(200, "1 job died of 1 cause");
    pages.post(&format!("{group}/replay"), "").await.assert(404, "Nothing was changed");
}

async fn a_purge_deletes_only_what_it_counted(store: Store) {
    let queue = store.open().await;
    let (group, pages) = (populate(&queue).await, serve(&queue).await);
    pages.get(&format!("{group}/purge")).await.assert(200, "Delete 3 dead letters for good?");
    let form = purge_form(&pages, &group).await;

    // After the count, 7 dies of the same cause, 1 dies again, and 2 is waiting to run.
    run_all(&queue, [unavailable(7)]).await;
    queue.replay(1.into()).await.unwrap();
    let running = start(worker(&queue).0.register(fail::handler()));
    eventually("it is dead again", async || ids_in(&queue, Dead).await.contains(&1)).await;
    running.stop().await.unwrap();
    queue.replay(2.into()).await.unwrap();

    // The answer may reach another of an application's servers.
    let other = serve(&queue).await;
    let done = other.post(&format!("{group}/purge"), &form).await;
    other.get(done.header("location")).await.assert(200, "Purged 1 dead letter. Left out: 2,");
    assert_eq!(ids_in(&queue, Dead).await, [1, 4, 7]);
    assert_eq!(ids_in(&queue, Pending).await, [2, 6]);
}

async fn an_action_that_cannot_be_done_says_why(store: Store) {
    let queue = store.open().await;
    let (group, pages) = (populate(&queue).await, serve(&queue).await);
    let before = everything(&queue).await;
    let purge = format!("{group}/purge");
    for (path, form, status, words) in [
        ("/jobs/5/cancel", "", 409, "Job 5 is already succeeded"),
        ("/jobs/6/replay", "", 409, "pending"),
        ("/jobs/99/cancel", "", 404, "99"),
        ("/jobs/99/replay", "", 404, "99"),
        ("/pause", "", 400, "1 to"),
        ("/pause?task=a%00b", "", 400, "control characters"),
        (&purge, "", 400, "needs the form"),
        (&purge, "gaps=1.x&until=9999999999999", 400, "needs the form"),
        (&purge, "gaps=1.9223372036854775807&until=9999999999999", 400, "needs the form"),
    ] {
        pages.post(path, form).await.assert(status, words);
    }
    assert_eq!(everything(&queue).await, before);
    assert_eq!(pages.post("/jobs/6/cancel", "").await.status, 303);
    assert_eq!(ids_in(&queue, Cancelled).await, [6]);
}

async fn a_form_that_is_sent_twice_says_what_the_first_did(store: Store) {
    let queue = store.open().await;
    let (group, pages) = (populate(&queue).await, serve(&queue).await);
    queue.enqueue(unavailable(7).delay(std::time::Duration::from_secs(3_600))).await.unwrap();
    for (path, form, words) in [
        (format!("{group}/replay"), "", "Replayed 3 dead letters."),
        ("/jobs/4/purge".to_owned(), "gaps=4&until=9999999999999", "Purged 1 dead letter."),
        ("/jobs/6/cancel".to_owned(), "", "Cancelled the job."),
        ("/jobs/7/run".to_owned(), "", "The job is due now."),
    ] {
        let path = path + "?once=7";
        let replies = tokio::join!(pages.post(&path, form), pages.post(&path, form));
        assert_eq!(replies.0.header("location"), replies.1.header("location"));
        pages.get(replies.1.header("location")).await.assert(200, words);
    }
    pages.get("/jobs/7").await.assert(200, "no live worker has this task");
    pages.get("/").await.assert(200, "Waiting: no live worker has this task");
    pages.get("/workers").await.assert(200, "No worker is running");
}

async fn a_search_is_plain_text(store: Store) {
    let queue = store.open().await;
    let texts = ["100%", "a_b", "o'Neil \"Q\"", "<b>", "注文", "back\\slash", "nul\0", "axb 1000"];
    let jobs = queue.enqueue_all(texts.map(|text| fail::job(text.into()))).await.unwrap();
    for (text, job) in texts.iter().zip(jobs) {
        let found = queue
            .search(&format!(" {} ", text.to_ascii_uppercase()), None, None, None, 9)
            .await
            .unwrap();
        assert_eq!(found.jobs().iter().map(|it| it.id()).collect::<Vec<_>>(), [job.id()], "{text}");
    }
    let first = queue.search("error", None, None, None, 5).await.unwrap();
    let rest = queue.search("error", None, None, first.next(), 5).await.unwrap();
    assert_eq!((first.jobs().len(), rest.jobs().len(), rest.next()), (5, 3, None));
    let page = serve(&queue).await.get("/jobs?search=%3Cb%3E").await;
    assert!(page.text.contains("/jobs/4") && !page.text.contains("<b>"));
}
