//! What a `Caller` stores, apart from its `Ok` rules.

use std::borrow::{Borrow, Cow};
use std::sync::Arc;
use std::time::Duration;

use super::rules::ErrorRules;
use super::steps::Describer;
use crate::{Budget, Retry};

type Hook<E> = Arc<dyn Fn(Retry<'_, E>) + Send + Sync>;

pub(crate) struct Policy<E> {
    pub rules: ErrorRules<E>,
    pub settings: Settings,
    pub timeout: Option<Timeout<E>>,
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
    /// Derived by [`Policy::refresh`].
    pub needs_clock: bool,
}

impl Settings {
    #[inline(always)]
    pub fn budget(&self) -> Option<&Budget> {
        self.budget.as_deref().map(Borrow::borrow)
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
            on_retry: None,
            describe: None,
            is_quiet: true,
        }
    }

    pub fn refresh(&mut self) {
        let Settings { name: _, max_retries: _, max_duration, reset_after, budget, needs_clock } =
            &mut self.settings;
        *needs_clock = max_duration.is_some() || reset_after.is_some();
        self.is_quiet =
            *max_duration != Some(Duration::ZERO) && budget.is_none() && self.timeout.is_none();
    }
}

impl<E> Clone for Policy<E> {
    fn clone(&self) -> Self {
        Self {
            rules: self.rules.clone(),
            settings: self.settings.clone(),
            timeout: self.timeout.clone(),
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
