//! Reports for people.

use std::iter::once;

use httpdate::fmt_http_date;
use retro::queue::JobRecord;

use crate::commands::{Report, STATES};
use crate::terminal::{counted, escape};

/// A list shows this much of an error, and `show` all of it.
const ERROR_WIDTH: usize = 80;

pub fn render(report: &Report) -> String {
    match report {
        Report::Stats { tasks, .. } if tasks.is_empty() => "no jobs".to_owned(),
        Report::Stats { tasks, .. } => {
            let header =
                once("TASK".to_owned()).chain(STATES.map(|state| state.to_string().to_uppercase()));
            let rows = tasks.iter().map(|task| {
                once(task.task().to_owned())
                    .chain(STATES.map(|state| task.count(state).to_string()))
                    .collect()
            });
            align(once(header.collect()).chain(rows))
        }
        Report::Job(job) => describe(job),
        Report::DeadLetters { jobs, .. } if jobs.is_empty() => "no dead letters".to_owned(),
        Report::DeadLetters { jobs, next } => {
            let header =
                ["ID", "TASK", "ATTEMPTS", "REASON", "DIED", "LAST ERROR"].map(String::from);
            let table = align(once(header.to_vec()).chain(jobs.iter().map(summarise)));
            table
                + &next.map(|id| format!("\nthere are more: add --after {id}")).unwrap_or_default()
        }
        Report::Changed { verb, jobs } => format!("{verb} {}", counted(*jobs, "job")),
    }
}

fn summarise(job: &JobRecord) -> Vec<String> {
    let mut error = job.errors().last().map(ToString::to_string).unwrap_or_default();
    if let Some((end, _)) = error.char_indices().nth(ERROR_WIDTH) {
        error.replace_range(end.., "…");
    }
    vec![
        job.id().to_string(),
        job.task().to_owned(),
        job.attempts().to_string(),
        job.reason().map(|reason| reason.to_string()).unwrap_or_default(),
        job.finished_at().map(fmt_http_date).unwrap_or_default(),
        error,
    ]
}

fn describe(job: &JobRecord) -> String {
    let fields = [
        ("id", Some(job.id().to_string())),
        ("task", Some(job.task().to_owned())),
        ("state", Some(job.state().to_string())),
        ("reason", job.reason().map(|reason| reason.to_string())),
        ("attempts", Some(job.attempts().to_string())),
        ("created", Some(fmt_http_date(job.created_at()))),
        ("due", job.due_at().map(fmt_http_date)),
        ("finished", job.finished_at().map(fmt_http_date)),
        ("payload", Some(job.payload().to_owned())),
        ("output", job.output().map(str::to_owned)),
    ];
    let fields = fields.into_iter().filter_map(|(name, value)| Some(vec![name.to_owned(), value?]));
    let errors = job.errors().iter().map(|error| {
        vec![
            format!("attempt {}", error.attempt()),
            format!("{}  {error}", fmt_http_date(error.at())),
        ]
    });
    align(fields.chain(errors))
}

/// Every cell passes through here, so this is where stored text is escaped.
fn align(rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> =
        rows.map(|row| row.iter().map(|cell| escape(cell)).collect()).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows[0].len() - 1).map(width).collect();
    let line = |row: &Vec<String>| {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count())));
        padded.chain(row.last().cloned()).collect::<String>()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
