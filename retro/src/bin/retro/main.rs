//! The `retro` command: inspects a queue, controls its tasks, and handles its dead letters.

mod arguments;
mod commands;
mod json;
mod report;
mod serve;
mod table;
mod terminal;

use std::io::{self, Write};
use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = match arguments::parse() {
        Ok(arguments) => arguments,
        Err(exit) => return exit,
    };
    let report = match commands::run(&arguments).await {
        Ok(report) => report,
        Err(error) => return fail(&*error),
    };
    let text = if arguments.json { json::render(&report) } else { table::render(&report) };
    match writeln!(io::stdout(), "{text}") {
        // A reader such as `head` may have had enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return fail(&error),
        _ => {}
    }
    if let Some(warning) = report.warning() {
        terminal::complain(&warning);
    }
    match report.alarm() {
        Some(alarm) => {
            terminal::complain(&alarm);
            ExitCode::from(3)
        }
        None => ExitCode::SUCCESS,
    }
}

fn fail(error: &dyn std::error::Error) -> ExitCode {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        // sqlx repeats each cause in the text of the error that holds it.
        let cause = cause.to_string();
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    terminal::complain(&format!("error: {message}"));
    ExitCode::FAILURE
}
