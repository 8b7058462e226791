//! The gauges of a queue.

use retro_tests::on_both_stores;
use retro_tests::script::secs;
use retro_tests::store::Store;

on_both_stores!(they_count_what_is_due_up_to_a_limit_and_what_is_dead);

async fn they_count_what_is_due_up_to_a_limit_and_what_is_dead(store: Store) {
    let (queue, mut sql) = (store.open().await, store.connect().await);
    assert!(queue.gauges().await.unwrap().is_empty());
    sql.run(
        "INSERT INTO retro_jobs (task, payload, created_at, state, lane, due_at) VALUES
            ('a', '{}', 0, 'pending', 0, 1700000000000), ('a', '{}', 0, 'retrying', 1, 0),
            ('a', '{}', 0, 'running', 0, 0), ('a', '{}', 0, 'dead', 0, 0),
            ('b', '{}', 0, 'pending', 0, 9000000000000), ('c', '{}', 0, 'dead', 0, 0),
            ('d', '{}', 0, 'succeeded', 0, 0);
        UPDATE retro_jobs SET reason = 'panicked', finished_at = 0 WHERE state = 'dead';
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i <= 100000)
        INSERT INTO retro_jobs (task, payload, created_at, due_at) SELECT 'e', '{}', 0, 0 FROM n",
    )
    .await;
    let gauges = queue.gauges().await.unwrap();
    let since_1970 = Some(secs(1_700_000_000));
    let read: Vec<_> = gauges
        .iter()
        .map(|it| (it.task(), it.due(), it.oldest_due().min(since_1970), it.dead()))
        .collect();
    assert_eq!(
        read,
        [
            ("a", 2, since_1970, 1),
            ("b", 0, None, 0),
            ("c", 0, None, 1),
            ("e", 100_000, since_1970, 0)
        ]
    );
}
