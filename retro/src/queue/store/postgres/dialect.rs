//! PostgreSQL's SQL, where it differs.

use std::sync::LazyLock;
use std::time::Duration;

use crate::queue::store::statements::{Dialect, Statements, Type};

pub static DIALECT: Dialect = Dialect {
    name: "PostgreSQL",
    migrations: &[
        include_str!("../migrations/1.postgres.sql"),
        include_str!("../migrations/1.1.postgres.sql"),
    ],
    // The key is "retro" in ASCII. Every worker waits behind an `ALTER TABLE` that waits.
    migration_lock: Some(
        "SELECT pg_advisory_xact_lock(491328402031); SET LOCAL lock_timeout = 500",
    ),
    // The first key is "retr".
    key_lock: Some("SELECT pg_advisory_xact_lock(1919251570, hashtext($1))"),
    tables: "SELECT tablename::text FROM pg_tables
        WHERE tablename IN ('retro_schema', 'retro_jobs')
            AND schemaname = ANY (current_schemas(false))",
    // For the jobs that nothing announces, such as those of `enqueue_in`.
    poll_interval: Duration::from_millis(200),
    // `statement_timestamp()` would predate a wait for a lock.
    now: "(SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint)",
    // The weaker lock lets a foreign key refer to a job meanwhile.
    skip_locked: "FOR NO KEY UPDATE SKIP LOCKED",
    tasks: "json_array_elements_text($1::json) AS tasks",
    ids: |argument| {
        format!("SELECT value::bigint AS job FROM json_array_elements_text({argument}::json)")
    },
    unpack: |argument, fields| {
        let list = |describe: fn(&(&str, Type)) -> String| {
            fields.iter().map(describe).collect::<Vec<_>>().join(", ")
        };
        let columns = list(|(name, kind)| match kind {
            Type::Integer => format!("{name} bigint"),
            Type::Text => format!("{name} text"),
        });
        format!(
            "SELECT * FROM ROWS FROM (json_to_recordset({argument}::json) AS ({columns}))
            WITH ORDINALITY AS batch ({names}, position)",
            names = list(|(name, _)| (*name).to_owned()),
        )
    },
    // A plain equality would let the planner walk the whole primary key, and it does so for a
    // table that was small when it was last analysed.
    is_job: "id = ANY (ARRAY[job])",
    among: |subquery| format!("id = ANY (ARRAY({subquery}))"),
    indexed: |_| "retro_jobs".to_owned(),
    for_each_task: |tasks, candidates| {
        format!(
            "{tasks}, LATERAL (SELECT id, due_at, token, lapses, priority {candidates}) AS candidate"
        )
    },
    // The first key is "retl".
    try_lock: |name| format!("pg_try_advisory_xact_lock(1919251564, hashtext({name}))"),
};

pub static STATEMENTS: LazyLock<Statements> = LazyLock::new(|| Statements::new(&DIALECT));
