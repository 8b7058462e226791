//! Observers and metrics. They see the whole process, so each test keeps to names of its own.

mod alerts;
mod observers;
mod scraped;
#[cfg(feature = "tracing")]
mod secrets;
