//! Durable jobs.

/// A job's id.
#[derive(Clone, Copy, Debug)]
pub struct JobId;
