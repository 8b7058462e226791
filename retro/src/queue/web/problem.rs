//! A request that could not be served, and the page that says why.

use std::error::Error as _;

use askama::Template;
use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::frame::{Frame, render};
use crate::queue::Error;
use crate::queue::store::error::{StoreError, is_forbidden};

pub type Answer = Result<Response, Problem>;

#[derive(Clone)]
pub struct Problem {
    status: StatusCode,
    title: &'static str,
    text: String,
    may_have_been_applied: bool,
}

#[derive(Template)]
#[template(path = "problem.html")]
struct Page<'a> {
    frame: Frame,
    problem: &'a Problem,
    was_action: bool,
}

impl Problem {
    fn new(status: StatusCode, title: &'static str, text: impl Into<String>) -> Self {
        Self { status, title, text: text.into(), may_have_been_applied: false }
    }

    pub fn bad_request(text: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "That cannot be read", text)
    }

    pub fn forbidden(text: &str) -> Self {
        Self::new(StatusCode::FORBIDDEN, "That is not allowed", text)
    }

    pub fn not_found(text: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "Not found", text)
    }

    pub fn conflict(text: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, "That cannot be done", text)
    }

    pub fn before_any_change(self) -> Self {
        Self { may_have_been_applied: false, ..self }
    }

    pub fn into_page(self, mut frame: Frame, was_action: bool) -> Response {
        if self.status.is_server_error() && !was_action {
            frame = frame.refreshing(2);
        }
        (self.status, render(&Page { frame, problem: &self, was_action })).into_response()
    }
}

/// The guard, which knows the frame, turns this into its page.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let text = error.to_string();
        match error {
            Error::UnknownJob(_) => Self::not_found(text),
            Error::BadName(_) => Self::bad_request(text),
            Error::Database(ref source) => {
                let cause = error.source().map_or(text, ToString::to_string);
                let title = if is_forbidden(source) {
                    "The database does not allow this"
                } else {
                    "The database is unavailable"
                };
                let problem = Self::new(StatusCode::SERVICE_UNAVAILABLE, title, cause);
                Self { may_have_been_applied: error.may_have_been_applied(), ..problem }
            }
            _ => Self::conflict(text),
        }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        Error::from(error).into()
    }
}
