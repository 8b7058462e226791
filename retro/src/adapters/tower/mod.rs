//! A [`Caller`] as a tower layer.
//!
//! # Examples
//!
//! ```
//! use std::io::{self, ErrorKind};
//! use std::time::Duration;
//! use retro::tower::RetryLayer;
//!
//! let caller = retro::caller!(
//!     error = io::Error,
//!     on = ErrorKind::TimedOut => standard().max_retries(3),
//!     timeout = 2s,
//! );
//! let layer = RetryLayer::new(caller).hedge(Duration::from_millis(50));
//! ```

mod future;

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

pub use future::ResponseFuture;
use tower_layer::Layer;
use tower_service::Service;

use crate::Caller;
use crate::caller::output::{AnyOutput, Serves};

/// Wraps a service with all that a [`Caller`] holds. Its errors stay the service's own.
///
/// The service must be `Clone`, as tower's `Buffer` makes any. It is ready before each attempt: a
/// later attempt waits for that within its `timeout`, and an error from it meets the rules.
#[must_use]
pub struct RetryLayer<E, T: ?Sized = AnyOutput, C = ByClone> {
    caller: Caller<E, T>,
    hedge: Option<Duration>,
    copier: C,
}

/// A service under a [`RetryLayer`].
#[must_use]
pub struct Retry<S, E, T: ?Sized = AnyOutput, C = ByClone> {
    service: S,
    layer: Arc<RetryLayer<E, T, C>>,
}

/// Copies a request that is `Clone`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ByClone;

/// [`ByClone`], or the closure of [`RetryLayer::clone_with`].
#[diagnostic::on_unimplemented(
    message = "the layer cannot copy a `{R}`",
    note = "make the request `Clone`, or give the layer `.clone_with(|request| ..)`"
)]
pub trait CopyRequest<R>: Clone + Send + Sync + 'static {
    #[doc(hidden)]
    fn copy(&self, request: &R) -> Option<R>;
}

impl<R: Clone> CopyRequest<R> for ByClone {
    #[inline]
    fn copy(&self, request: &R) -> Option<R> {
        Some(request.clone())
    }
}

impl<R, F: Fn(&R) -> Option<R> + Clone + Send + Sync + 'static> CopyRequest<R> for F {
    #[inline]
    fn copy(&self, request: &R) -> Option<R> {
        self(request)
    }
}

impl<E, T: ?Sized> RetryLayer<E, T> {
    /// A layer for requests that are `Clone`.
    pub fn new(caller: Caller<E, T>) -> Self {
        Self { caller, hedge: None, copier: ByClone }
    }
}

impl<E, T: ?Sized, C> RetryLayer<E, T, C> {
    /// Starts a second copy of an attempt that has not ended after `delay`.
    pub fn hedge(self, delay: Duration) -> Self {
        Self { hedge: Some(delay), ..self }
    }

    /// Copies requests with `copy`. One for which it gives `None` is sent once.
    pub fn clone_with<R, F>(self, copy: F) -> RetryLayer<E, T, F>
    where
        F: Fn(&R) -> Option<R> + Clone + Send + Sync + 'static,
    {
        RetryLayer { caller: self.caller, hedge: self.hedge, copier: copy }
    }
}

impl<S, E, T: ?Sized, C: Clone> Layer<S> for RetryLayer<E, T, C> {
    type Service = Retry<S, E, T, C>;

    fn layer(&self, service: S) -> Self::Service {
        Retry { service, layer: Arc::new(self.clone()) }
    }
}

impl<R, S, E, T, C> Service<R> for Retry<S, E, T, C>
where
    R: Send + 'static,
    S: Service<R, Error = E, Response: Send, Future: Send> + Clone + Send + 'static,
    E: Send + 'static,
    T: Serves<S::Response> + ?Sized + 'static,
    C: CopyRequest<R>,
{
    type Response = S::Response;
    type Error = E;
    type Future = ResponseFuture<R, S, T, C>;

    #[inline]
    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), E>> {
        self.service.poll_ready(context)
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        ResponseFuture::start(self, request)
    }
}

impl<E, T: ?Sized, C: Clone> Clone for RetryLayer<E, T, C> {
    #[inline]
    fn clone(&self) -> Self {
        Self { caller: self.caller.clone(), hedge: self.hedge, copier: self.copier.clone() }
    }
}

impl<S: Clone, E, T: ?Sized, C> Clone for Retry<S, E, T, C> {
    #[inline]
    fn clone(&self) -> Self {
        Self { service: self.service.clone(), layer: Arc::clone(&self.layer) }
    }
}

impl<E, T: ?Sized, C> fmt::Debug for RetryLayer<E, T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryLayer")
            .field("caller", &self.caller)
            .field("hedge", &self.hedge)
            .finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, E, T: ?Sized, C> fmt::Debug for Retry<S, E, T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retry").field("service", &self.service).field("layer", &self.layer).finish()
    }
}
