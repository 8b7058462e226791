//! When an async attempt is dropped: at its `timeout` or the call's `deadline`, own or shared.

use std::time::Duration;

use super::{Attempted, Call, Options};
use crate::caller::policy::MakeError;
use crate::time::Clock;

pub struct Cutoff<E> {
    /// From the start of the attempt.
    pub limit: Option<Duration>,
    is_deadline: bool,
    /// Cloned, because a `Caller` cannot stay borrowed during the attempt.
    shared_error: Option<MakeError<E>>,
}

impl<L, C: Clock, K> Call<L, C, K> {
    /// For the attempt that is about to run. At a tie it is the deadline's.
    #[inline(always)]
    pub fn cutoff<E, O: ?Sized>(&mut self, options: Options<'_, E, O>) -> Cutoff<E> {
        let (terms, policy) = (&options.terms, options.policy());
        let timeout = terms.timeout.unwrap_or_else(|| terms.shared?.timeout);
        let left =
            terms.fixed_time_limit().map(|at| at.saturating_sub(self.clock.read().elapsed()));
        if left.is_some_and(|left| timeout.is_none_or(|timeout| left <= timeout)) {
            let shared = policy.filter(|_| terms.deadline.is_none());
            let shared_error = shared.and_then(|policy| policy.deadline_error.clone());
            Cutoff { limit: left, is_deadline: true, shared_error }
        } else {
            let shared = policy.filter(|_| terms.timeout.is_none());
            let shared_error = shared.and_then(|policy| policy.timeout_error.clone());
            Cutoff { limit: timeout, is_deadline: false, shared_error }
        }
    }
}

impl<E> Cutoff<E> {
    /// The attempt that it dropped. `own_error` is told whether that was the deadline's doing.
    pub fn cut<T>(&self, own_error: impl FnOnce(bool) -> E) -> Attempted<T, E> {
        let error = match &self.shared_error {
            Some(make) => make(),
            None => own_error(self.is_deadline),
        };
        if self.is_deadline { Attempted::expired(error) } else { Attempted::timed_out(error) }
    }

    /// Likewise, for a call that has no limit of its own.
    pub fn cut_as_shared<T>(&self) -> Attempted<T, E> {
        self.cut(|_| unreachable!("a stored limit has a stored error"))
    }
}
