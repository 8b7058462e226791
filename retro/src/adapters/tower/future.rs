//! A call through the layer.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tower_service::Service;

use super::{CopyRequest, Retry};
use crate::Caller;
use crate::adapters::resend::{Resend, Sender};
use crate::caller::output::Serves;
use crate::caller::steps::Options;

pin_project_lite::pin_project! {
    /// The response of a [`Retry`].
    #[must_use]
    pub struct ResponseFuture<R, S: Service<R>, T: ?Sized, C> {
        #[pin]
        call: Resend<Retry<S, S::Error, T, C>, R, Sent<S::Future, S::Response, S::Error>, S::Error>,
    }
}

pin_project_lite::pin_project! {
    #[project = PinnedSent]
    pub(in crate::adapters) enum Sent<F, T, E> {
        /// To the service that the caller has polled until it was ready.
        First { #[pin] response: F },
        /// To a clone, which must become ready first.
        Later { response: Pin<Box<dyn Future<Output = Result<T, E>> + Send>> },
    }
}

impl<F: Future<Output = Result<T, E>>, T, E> Future for Sent<F, T, E> {
    type Output = Result<T, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project() {
            PinnedSent::First { response } => response.poll(context),
            PinnedSent::Later { response } => response.as_mut().poll(context),
        }
    }
}

impl<R, S, T, C> Sender<R> for Retry<S, S::Error, T, C>
where
    R: Send + 'static,
    S: Service<R, Error: Send + 'static, Response: Send, Future: Send> + Clone + Send + 'static,
    T: Serves<S::Response> + ?Sized + 'static,
    C: CopyRequest<R>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Rules = T;
    type Future = Sent<S::Future, S::Response, S::Error>;

    #[inline]
    fn options(&self) -> Options<'_, &Caller<S::Error, T>> {
        Options::over(&self.layer.caller)
    }

    #[inline]
    fn hedge(&self) -> Option<Duration> {
        self.layer.hedge
    }

    #[inline]
    fn copy(&self, request: &R) -> Option<R> {
        self.layer.copier.copy(request)
    }

    fn send(&mut self, request: R) -> Self::Future {
        let mut service = self.service.clone();
        let response = Box::pin(async move {
            poll_fn(|context| service.poll_ready(context)).await?;
            service.call(request).await
        });
        Sent::Later { response }
    }
}

impl<R, S, T, C> ResponseFuture<R, S, T, C>
where
    R: Send + 'static,
    S: Service<R, Error: Send + 'static, Response: Send, Future: Send> + Clone + Send + 'static,
    T: Serves<S::Response> + ?Sized + 'static,
    C: CopyRequest<R>,
{
    /// `retry` has been polled until it was ready, and its clones have not.
    #[inline]
    pub(super) fn start(retry: &mut Retry<S, S::Error, T, C>, request: R) -> Self {
        let call = Resend::start(retry.clone(), request, |_, request| Sent::First {
            response: retry.service.call(request),
        });
        if call.is_refused() {
            // A ready service may have reserved room for the request, which dropping it gives back.
            retry.service = retry.service.clone();
        }
        Self { call }
    }
}

impl<R, S, T, C> Future for ResponseFuture<R, S, T, C>
where
    R: Send + 'static,
    S: Service<R, Error: Send + 'static, Response: Send, Future: Send> + Clone + Send + 'static,
    T: Serves<S::Response> + ?Sized + 'static,
    C: CopyRequest<R>,
{
    type Output = Result<S::Response, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().call.poll(context)
    }
}
