//! One request on its way through the middleware.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use ::http::{Extensions, Method};
use ::reqwest::{Request, Response, Url};
use reqwest_middleware::{Error, Next};

use super::RetryMiddleware;
use super::rules::ResponseFacts;
use crate::adapters::resend::{Resend, Sender};
use crate::caller::steps::Options;
use crate::events::HttpFacts;
use crate::{Breaker, BreakerOpen, Caller};

#[inline]
pub(super) async fn run(
    middleware: &RetryMiddleware,
    request: Request,
    extensions: &mut Extensions,
    next: Next<'_>,
) -> Result<Response, Error> {
    let facts = &RequestFacts::of(&request);
    let breaker = middleware.breakers.as_ref().map(|breakers| breakers.get(facts.origin()));
    let may_repeat = match &middleware.repeat_if {
        Some(test) => test(&request),
        None => request.method().is_idempotent() || has_key(&request),
    };
    // Two copies may run at once, so each has extensions of its own, and the last to end keeps them.
    let (shared, next) = (&Mutex::new(extensions), &next);
    let shared = move || shared.lock().unwrap_or_else(PoisonError::into_inner);
    let send = move |request: Request| async move {
        let repeats_a_key = facts.begin_attempt() && has_key(&request);
        let mut own = shared().clone();
        let mut result = next.clone().run(request, &mut own).await;
        **shared() = own;
        if let Ok(response) = &mut result {
            facts.end_attempt(response, repeats_a_key);
        }
        result
    };
    let exchange = Exchange { middleware, facts, may_repeat, breaker, send };
    Resend::start(exchange, request, Exchange::send).await
}

/// The Idempotency-Key draft puts the key in double quotes, so `""` is blank too.
fn has_key(request: &Request) -> bool {
    let key = request.headers().get("idempotency-key");
    key.is_some_and(|key| key.as_bytes().iter().any(|byte| !b" \t\"".contains(byte)))
}

struct Exchange<'a, S> {
    middleware: &'a RetryMiddleware,
    facts: &'a RequestFacts,
    may_repeat: bool,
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
        let mut options = Options::over(&self.middleware.caller);
        options.http = Some(self.facts);
        self.breaker.as_deref().map_or(options, |breaker| options.with_breaker(breaker))
    }

    fn hedge(&self) -> Option<Duration> {
        self.middleware.hedge.filter(|_| self.facts.method.is_safe())
    }

    fn copy(&self, request: &Request) -> Option<Request> {
        self.may_repeat.then(|| request.try_clone())?
    }

    fn send(&mut self, request: Request) -> F {
        (self.send)(request)
    }

    fn when_open(open: BreakerOpen) -> Option<Error> {
        Some(Error::middleware(open))
    }
}

/// What rules and events need of a request after it has been sent.
struct RequestFacts {
    method: Method,
    url: Url,
    origin: OnceLock<String>,
    was_sent: AtomicBool,
    /// Of the latest attempt, or 0.
    status: AtomicU16,
}

impl RequestFacts {
    fn of(request: &Request) -> Self {
        Self {
            method: request.method().clone(),
            url: request.url().clone(),
            origin: OnceLock::new(),
            was_sent: AtomicBool::new(false),
            status: AtomicU16::new(0),
        }
    }

    /// Says whether it is a repeat.
    fn begin_attempt(&self) -> bool {
        self.status.store(0, Relaxed);
        self.was_sent.swap(true, Relaxed)
    }

    fn end_attempt(&self, response: &mut Response, repeats_a_key: bool) {
        let status = response.status().as_u16();
        self.status.store(status, Relaxed);
        if status >= 400 {
            // reqwest gives this host to a response that a mock or a cache has made up.
            let has_url = response.url().host_str() != Some("no.url.provided.local");
            let is_from_another_origin = has_url && response.url().origin() != self.url.origin();
            response
                .extensions_mut()
                .insert(ResponseFacts { repeats_a_key, is_from_another_origin });
        }
    }
}

impl HttpFacts for RequestFacts {
    fn method(&self) -> &str {
        self.method.as_str()
    }

    fn origin(&self) -> &str {
        self.origin.get_or_init(|| self.url.origin().ascii_serialization())
    }

    fn status(&self) -> Option<u16> {
        Some(self.status.load(Relaxed)).filter(|&status| status != 0)
    }
}

/// The rest of the URL may hold a secret.
impl fmt::Debug for RequestFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.origin())
    }
}
