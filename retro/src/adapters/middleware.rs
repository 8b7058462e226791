//! A `Caller` as reqwest-middleware's middleware.

use std::borrow::Borrow;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ::http::{Extensions, StatusCode};
use ::reqwest::{Request, Response};
use reqwest_middleware::{Error, Middleware, Next};

use super::resend::{Resend, Sender};
use crate::caller::rules::{ErrorRules, Matched, RuleInput};
use crate::caller::steps::Options;
use crate::chain::{Walk, downcast};
use crate::events::ErrorText;
use crate::{BackoffStrategy, Breaker, BreakerOpen, Breakers, Budget, Caller, standard};

/// Errors and statuses are one rule, with one count.
const RULE: &str = "transient";

/// Retries the requests that are safe to repeat.
///
/// It is for reqwest-middleware 0.5.
///
/// By default it makes three jittered retries of [transient errors](crate::reqwest::is_transient)
/// and [statuses](crate::http::is_transient), and obeys `Retry-After`. It repeats idempotent methods,
/// and requests with an `Idempotency-Key`. Anything else, and a streaming body, is sent once. The
/// last response or error comes back as it is.
///
/// # Examples
///
/// ```
/// let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
///     .with(retro::reqwest::RetryMiddleware::default())
///     .build();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryMiddleware {
    caller: Caller<Error, Response>,
    hedge: Option<Duration>,
    breakers: Option<Arc<Breakers<String>>>,
}

impl Default for RetryMiddleware {
    fn default() -> Self {
        let caller = Caller::new().name("reqwest").with_output();
        Self { caller, hedge: None, breakers: None }.backoff(standard().max_retries(3))
    }
}

impl RetryMiddleware {
    /// Replaces `standard().max_retries(3)`. Give it a limit, or set [`max_duration`](Self::max_duration).
    pub fn backoff(self, strategy: BackoffStrategy) -> Self {
        let for_errors = strategy.clone();
        let caller = self.caller.edit(|policy| {
            policy.describe = Some(|error| ErrorText::of(error));
            policy.rules = ErrorRules::NONE;
            policy.rules.push(1, move |input: RuleInput<'_, Error>| {
                match is_transient(input.error) {
                    true => Matched::written(RULE, for_errors.clone()),
                    false => Matched::Nothing,
                }
            });
        });
        let caller = caller.with_output().ok_rule(move |result| match result {
            Ok(response) => meet(response, &strategy),
            Err(_) => Matched::Nothing,
        });
        Self { caller, ..self }
    }

    /// As [`Caller::max_duration`], but the first attempt is always made.
    pub fn max_duration(self, limit: Duration) -> Self {
        Self { caller: self.caller.max_duration(limit), ..self }
    }

    /// As [`Caller::budget`].
    pub fn budget(self, budget: impl Borrow<Budget> + Send + Sync + 'static) -> Self {
        Self { caller: self.caller.budget(budget), ..self }
    }

    /// Sends a second copy of a request that is safe to repeat, if it has no response after `delay`.
    pub fn hedge(self, delay: Duration) -> Self {
        Self { hedge: Some(delay), ..self }
    }

    /// Keeps a breaker like `template` for each of up to `most` origins, for requests of every method.
    ///
    /// A 429 counts as an answer. While one is open, the error is an `Error::Middleware` that holds a
    /// [`BreakerOpen`](crate::BreakerOpen).
    pub fn breaker_per_origin(self, template: Breaker, most: usize) -> Self {
        Self { breakers: Some(Arc::new(Breakers::new(template, most))), ..self }
    }
}

#[async_trait::async_trait]
impl Middleware for RetryMiddleware {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let origin = || request.url().origin().ascii_serialization();
        let breaker = self.breakers.as_ref().map(|breakers| breakers.get(&origin()));
        // Two copies may run at once, so each has extensions of its own, and the last to end keeps them.
        let (shared, next) = (&Mutex::new(extensions), &next);
        let shared = move || shared.lock().unwrap_or_else(PoisonError::into_inner);
        let send = move |request| async move {
            let mut own = shared().clone();
            let result = next.clone().run(request, &mut own).await;
            **shared() = own;
            result
        };
        Resend::start(Exchange { middleware: self, breaker, send }, request, Exchange::send).await
    }
}

/// One request on its way through the middleware.
struct Exchange<'a, S> {
    middleware: &'a RetryMiddleware,
    breaker: Option<Arc<Breaker>>,
    send: S,
}

impl<S: Fn(Request) -> F, F: Future<Output = Result<Response, Error>>> Sender<Request>
    for Exchange<'_, S>
{
    type Response = Response;
    type Error = Error;
    type Rules = Response;
    type Future = F;

    fn options(&self) -> Options<'_, &Caller<Error, Response>> {
        let options = Options::over(&self.middleware.caller);
        self.breaker.as_deref().map_or(options, |breaker| options.with_breaker(breaker))
    }

    fn hedge(&self) -> Option<Duration> {
        self.middleware.hedge
    }

    fn copy(&self, request: &Request) -> Option<Request> {
        let may_repeat =
            request.method().is_idempotent() || request.headers().contains_key("idempotency-key");
        may_repeat.then(|| request.try_clone())?
    }

    fn send(&mut self, request: Request) -> F {
        (self.send)(request)
    }

    fn when_open(open: BreakerOpen) -> Option<Error> {
        Some(Error::middleware(open))
    }
}

fn is_transient(error: &Error) -> bool {
    Walk::new(Some(error)).filter_map(downcast).any(crate::reqwest::is_transient)
}

fn meet(response: &Response, strategy: &BackoffStrategy) -> Matched {
    if !crate::http::is_transient(response.status()) {
        return Matched::Nothing;
    }
    let strategy = strategy.clone().after(crate::http::retry_after(response.headers()));
    let is_answer = response.status() == StatusCode::TOO_MANY_REQUESTS;
    Matched::written(RULE, if is_answer { strategy.spare_breaker() } else { strategy })
}
