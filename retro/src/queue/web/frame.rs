//! What surrounds every page.

use askama::Template;
use axum::extract::OriginalUri;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Response};

use super::Site;
use super::cached::Snapshot;
use super::format::Moment;

#[derive(Clone, Default)]
pub struct Frame {
    /// Where the pages are nested, with no slash at the end.
    pub base: String,
    pub is_read_only: bool,
    /// What the action that led here did.
    pub notice: Option<String>,
    /// After how many seconds the page fetches itself again.
    pub refresh: Option<u8>,
    /// The database's time.
    pub now: i64,
}

impl Frame {
    pub(super) fn new(site: &Site, request: &Parts) -> Self {
        let inner = request.uri.path();
        let whole = request.extensions.get().map_or(inner, |OriginalUri(uri)| uri.path());
        let base = whole.strip_suffix(inner).unwrap_or(whole).to_owned();
        Self { base, is_read_only: site.is_read_only, ..Self::default() }
    }

    pub fn refreshing(self, seconds: u8) -> Self {
        Self { refresh: Some(seconds), ..self }
    }

    /// Comes back soon for a reading that is under way.
    pub fn awaiting<T>(self, snapshot: &Snapshot<T>) -> Self {
        if snapshot.is_reading || snapshot.value.is_none() { self.refreshing(1) } else { self }
    }

    pub fn moment(&self, at: impl std::borrow::Borrow<i64>) -> Moment {
        Moment::new(*at.borrow(), self.now)
    }
}

pub fn render(page: &impl Template) -> Response {
    page.render().map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}
