//! A call through the layer. Its first attempt runs in place where it can, and only the rest is boxed.

use std::future::poll_fn;
use std::ops::ControlFlow::{Break, Continue};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tower_service::Service;

use super::{CopyRequest, Retry};
use crate::adapters::resend::{Progress, after_first, begin, granted, resend, start_clock};
use crate::caller::output::Serves;
use crate::time::{Stopwatch, timer};

type Rest<T, E> = Pin<Box<dyn Future<Output = Result<T, E>> + Send>>;

pin_project_lite::pin_project! {
    /// The response of a [`Retry`].
    #[must_use]
    pub struct ResponseFuture<R, S: Service<R>, T: ?Sized, C> {
        #[pin]
        stage: Stage<S::Future, Kept<R, Retry<S, S::Error, T, C>>, Rest<S::Response, S::Error>>,
    }
}

pin_project_lite::pin_project! {
    #[project = PinnedStage]
    #[project_replace = LeftStage]
    enum Stage<F, K, R> {
        First { #[pin] attempt: F, kept: K },
        Rest { rest: R },
        Between,
    }
}

/// What a retry of the first attempt would need.
struct Kept<R, S> {
    retry: S,
    stopwatch: Stopwatch,
    spare: Option<R>,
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
        let Retry { service, layer } = &mut *retry;
        if layer.hedge.is_some() || layer.caller.may_refuse_or_drop() {
            return Self { stage: Stage::Rest { rest: Self::whole(retry, request) } };
        }
        let (stopwatch, spare) = (start_clock(), layer.copier.copy(&request));
        let attempt = service.call(request);
        Self {
            stage: Stage::First { attempt, kept: Kept { retry: retry.clone(), stopwatch, spare } },
        }
    }

    #[inline(never)]
    fn whole(retry: &mut Retry<S, S::Error, T, C>, request: R) -> Rest<S::Response, S::Error> {
        let unready = retry.service.clone();
        let ready = std::mem::replace(&mut retry.service, unready);
        Box::pin(Self::resend(retry.clone(), Some(ready), begin(start_clock()), request))
    }

    #[cold]
    fn after_wait(
        call: Progress,
        wait: Duration,
        kept: Kept<R, Retry<S, S::Error, T, C>>,
    ) -> Rest<S::Response, S::Error> {
        Box::pin(async move {
            timer::sleep(wait).await;
            Self::resend(kept.retry, None, call, granted(kept.spare)).await
        })
    }

    async fn resend(
        Retry { service, layer }: Retry<S, S::Error, T, C>,
        mut ready: Option<S>,
        call: Progress,
        request: R,
    ) -> Result<S::Response, S::Error> {
        let send = move |request| {
            let is_ready = ready.is_some();
            let mut service = ready.take().unwrap_or_else(|| service.clone());
            async move {
                if !is_ready {
                    poll_fn(|context| service.poll_ready(context)).await?;
                }
                service.call(request).await
            }
        };
        let copy = |request: &R| layer.copier.copy(request);
        resend(&layer.caller, layer.hedge, call, request, copy, send).await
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
        let mut stage = self.project().stage;
        if let PinnedStage::First { attempt, kept } = stage.as_mut().project() {
            let caller = &kept.retry.layer.caller;
            let result = ready!(attempt.poll(context));
            let (call, wait) =
                match after_first(caller, kept.stopwatch, result, kept.spare.is_some()) {
                    Break(result) => return Poll::Ready(result),
                    Continue(retry) => retry,
                };
            // This drops the attempt, which may hold what the next one needs, such as a permit.
            if let LeftStage::First { kept, .. } = stage.as_mut().project_replace(Stage::Between) {
                stage.set(Stage::Rest { rest: Self::after_wait(call, wait, kept) });
            }
        }
        match stage.project() {
            PinnedStage::Rest { rest } => rest.as_mut().poll(context),
            PinnedStage::First { .. } | PinnedStage::Between => Poll::Pending,
        }
    }
}
