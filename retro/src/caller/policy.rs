//! What a `Caller` stores, apart from its `Ok` rules.

use std::borrow::{Borrow, Cow};
use std::sync::Arc;
use std::time::Duration;

use super::rules::ErrorRules;
use super::steps::Describer;
use crate::{Breaker, BreakerOpen, Budget, Retry};

type Hook<E> = Arc<dyn Fn(Retry<'_, E>) + Send + Sync>;

pub(crate) struct Policy<E> {
    pub rules: ErrorRules<E>,
    pub settings: Settings,
    pub timeout: Option<Timeout<E>>,
    pub breaker_error: Option<Arc<dyn Fn(BreakerOpen) -> E + Send + Sync>>,
    pub on_retry: Option<Hook<E>>,
    pub describe: Describer<E>,
    /// Derived from the rest by [`Policy::refresh`], so that a success tests one flag.
    pub is_quiet: bool,
}

/// The options that do not depend on the error's type.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub name: Option<Cow<'static, str>>,
    pub max_retries: Option<u64>,
    pub max_duration: Option<Duration>,
    pub reset_after: Option<Duration>,
    pub budget: Option<Arc<dyn Borrow<Budget> + Send + Sync>>,
    pub breaker: Option<StoredBreaker>,
    /// Derived by [`Policy::refresh`].
    pub needs_clock: bool,
}

impl Settings {
    #[inline(always)]
    pub fn budget(&self) -> Option<&Budget> {
        self.budget.as_deref().map(Borrow::borrow)
    }
}

/// An enum rather than a `dyn Borrow`, so that a success reaches the breaker without a call.
#[derive(Clone)]
pub enum StoredBreaker {
    Static(&'static Breaker),
    Counted(Arc<Breaker>),
}

impl StoredBreaker {
    #[inline(always)]
    pub(crate) fn get(&self) -> &Breaker {
        match self {
            Self::Static(breaker) => breaker,
            Self::Counted(breaker) => breaker,
        }
    }
}

impl From<&'static Breaker> for StoredBreaker {
    fn from(breaker: &'static Breaker) -> Self {
        Self::Static(breaker)
    }
}

impl From<Arc<Breaker>> for StoredBreaker {
    fn from(breaker: Arc<Breaker>) -> Self {
        Self::Counted(breaker)
    }
}

impl From<Breaker> for StoredBreaker {
    fn from(breaker: Breaker) -> Self {
        Self::Counted(Arc::new(breaker))
    }
}

pub struct Timeout<E> {
    pub(crate) limit: Duration,
    pub(crate) error: Arc<dyn Fn() -> E + Send + Sync>,
}

impl<E> Policy<E> {
    pub fn new() -> Self {
        Self {
            rules: ErrorRules::NONE,
            settings: Settings::default(),
            timeout: None,
            breaker_error: None,
            on_retry: None,
            describe: None,
            is_quiet: true,
        }
    }

    pub fn refresh(&mut self) {
        let Settings {
            name: _,
            max_retries: _,
            max_duration,
            reset_after,
            budget,
            breaker,
            needs_clock,
        } = &mut self.settings;
        *needs_clock = max_duration.is_some() || reset_after.is_some();
        self.is_quiet = *max_duration != Some(Duration::ZERO)
            && budget.is_none()
            && breaker.is_none()
            && self.timeout.is_none();
    }
}

impl<E> Clone for Policy<E> {
    fn clone(&self) -> Self {
        Self {
            rules: self.rules.clone(),
            settings: self.settings.clone(),
            timeout: self.timeout.clone(),
            breaker_error: self.breaker_error.clone(),
            on_retry: self.on_retry.clone(),
            ..*self
        }
    }
}

impl<E> Clone for Timeout<E> {
    fn clone(&self) -> Self {
        Self { limit: self.limit, error: Arc::clone(&self.error) }
    }
}
