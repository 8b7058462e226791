//! A policy as a value: building one here, running it in `run`, and stepping it in `retries`.

mod hook;
mod policy;
mod retries;
mod run;

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use hook::Retry;
pub(crate) use policy::{Policy, Rule};
pub use retries::Retries;
#[cfg(feature = "tokio")]
pub use run::Cancellable;

use crate::backoff::Count;
use crate::chain::{Root, Walk, downcast};
use crate::{BackoffStrategy, Budget};

/// A retry policy for errors of type `E`, built at run time.
///
/// The first rule that matches an error wins. Each call has its own count for each rule, so one
/// `Caller` serves any number of threads. With no rule it calls once. Clones are cheap, and
/// changing one leaves the others alone. [`caller!`](crate::caller) builds one from the attribute's
/// syntax.
///
/// # Examples
///
/// ```
/// use std::io;
/// use std::time::Duration;
/// use retro::{Caller, Reason, constant};
///
/// let caller = Caller::new()
///     .on(retro::io::is_transient, constant(Duration::from_millis(1)).max_retries(2))
///     .max_duration(Duration::from_secs(5));
///
/// let failure = caller.call(|| Err::<(), _>(io::ErrorKind::TimedOut.into())).unwrap_err();
/// assert_eq!((failure.reason(), failure.attempts()), (Reason::MaxRetries, 3));
/// ```
#[must_use = "a `Caller` does nothing until it is called"]
pub struct Caller<E> {
    pub(crate) policy: Arc<Policy<E>>,
}

impl<E> Caller<E> {
    /// A policy with no rules and no limits.
    pub fn new() -> Self {
        Self { policy: Arc::new(Policy::new()) }
    }

    /// Retries the errors that `matches` accepts.
    pub fn on(
        self,
        matches: impl Fn(&E) -> bool + Send + Sync + 'static,
        strategy: BackoffStrategy,
    ) -> Self {
        self.rule(Rule::When { label: "on", matches: Arc::new(matches), strategy })
    }

    /// Retries an error that equals `expected`, or has such an error inside it.
    ///
    /// `E` must be an [`Error`](std::error::Error), anyhow's, eyre's or a `Box<dyn Error>`.
    pub fn on_error<T, Kind>(self, expected: T, strategy: BackoffStrategy) -> Self
    where
        T: std::error::Error + PartialEq + Send + Sync + 'static,
        E: Root<Kind> + 'static,
        Kind: 'static,
    {
        let matches = Arc::new(move |error: &E| {
            Walk::new(Some(error.root())).any(|link| downcast(link) == Some(&expected))
        });
        self.rule(Rule::When { label: "on_error", matches, strategy })
            .edit(|policy| policy.describe = |error| Some(error))
    }

    /// Retries the errors for which `choose` gives a strategy, which may carry the error's hint.
    pub fn on_with(
        self,
        choose: impl Fn(&E) -> Option<BackoffStrategy> + Send + Sync + 'static,
    ) -> Self {
        self.rule(Rule::With(Arc::new(choose)))
    }

    /// Does not retry the errors that `matches` accepts.
    pub fn stop_on(self, matches: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        self.rule(Rule::Stop(Arc::new(matches)))
    }

    /// Retries every error with `strategy`, in place of every other backoff, wherever they stand.
    /// Any stop rule that matches still stops.
    pub fn on_any(self, strategy: BackoffStrategy) -> Self {
        self.edit(|policy| policy.any = Some(strategy))
    }

    /// Allows `retries` in all, across all rules. It is of any unsigned type.
    pub fn max_retries(self, retries: impl Count) -> Self {
        self.edit(|policy| policy.limits.max_retries = retries.count())
    }

    /// Begins no wait that would reach `limit`, measured from the start of the first attempt.
    ///
    /// It never stops a running attempt. With a limit of zero, no attempt is made.
    pub fn max_duration(self, limit: Duration) -> Self {
        self.edit(|policy| policy.limits.max_duration = Some(limit))
    }

    /// Draws retries from a [`Budget`], given by value, as a `&'static` or in an `Arc`.
    pub fn budget(self, budget: impl Borrow<Budget> + Send + Sync + 'static) -> Self {
        self.edit(|policy| policy.budget = Some(Arc::new(budget)))
    }

    /// Runs `hook` before each wait, in place of any earlier hook.
    pub fn on_retry(self, hook: impl Fn(Retry<'_, E>) + Send + Sync + 'static) -> Self {
        self.edit(|policy| policy.on_retry = Some(Arc::new(hook)))
    }

    pub(crate) fn rule(self, rule: Rule<E>) -> Self {
        self.edit(|policy| policy.rules.push(rule))
    }

    pub(crate) fn edit(mut self, change: impl FnOnce(&mut Policy<E>)) -> Self {
        change(Arc::make_mut(&mut self.policy));
        self
    }
}

impl<E> Default for Caller<E> {
    fn default() -> Self {
        Self::new()
    }
}

impl<E> Clone for Caller<E> {
    fn clone(&self) -> Self {
        Self { policy: Arc::clone(&self.policy) }
    }
}

impl<E> fmt::Debug for Caller<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let policy = &*self.policy;
        f.debug_struct("Caller")
            .field("rules", &policy.rules.iter().map(Rule::width).sum::<usize>())
            .field("on_any", &policy.any)
            .field("max_retries", &Some(policy.limits.max_retries).filter(|&n| n < u64::MAX))
            .field("max_duration", &policy.limits.max_duration)
            .field("budget", &policy.budget())
            .finish_non_exhaustive()
    }
}
