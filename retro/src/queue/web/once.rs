//! A form that is sent twice, as by a double click, acts once, and both get the first one's answer.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

/// A second click follows the first at once, so few are remembered.
const REMEMBERED: usize = 64;

/// Where the action led, once it has succeeded.
type Answer = Arc<tokio::sync::Mutex<Option<HeaderValue>>>;

/// By the action's address, in which each showing of a page puts its own `once`.
#[derive(Default)]
pub struct Answers(Mutex<VecDeque<(String, Answer)>>);

impl Answers {
    pub async fn act(&self, request: Request, next: Next) -> Response {
        if !request.uri().query().is_some_and(|query| query.contains("once=")) {
            return next.run(request).await;
        }
        let mut answer = self.of(request.uri().to_string()).lock_owned().await;
        if let Some(location) = &*answer {
            return (StatusCode::SEE_OTHER, [(header::LOCATION, location.clone())]).into_response();
        }
        // The second click makes the browser drop the first request, which must still run to its end.
        let acted = tokio::spawn(async move {
            let response = next.run(request).await;
            *answer = response.headers().get(header::LOCATION).cloned();
            response
        });
        acted.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    }

    fn of(&self, address: String) -> Answer {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known =
            all.iter().find(|(known, _)| *known == address).map(|(_, answer)| Arc::clone(answer));
        known.unwrap_or_else(|| {
            let answer = Answer::default();
            all.truncate(REMEMBERED - 1);
            all.push_front((address, Arc::clone(&answer)));
            answer
        })
    }
}
