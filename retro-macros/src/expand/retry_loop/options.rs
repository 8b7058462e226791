//! The options, as each step is given them.
//!
//! `caller`, `budget`, `breaker` and `cancel` are borrowed anew for each step, so that the body and the hooks
//! may borrow `self` mutably in between.

use std::time::Duration;

use proc_macro2::{Ident, Span, TokenStream};
use syn::ext::IdentExt;

use super::RetryLoop;
use crate::declaration::Value;
use crate::expand::{literal, strategy};
use crate::tokens::borrowed;

impl RetryLoop<'_> {
    /// A limit that is computed, such as the time left to a deadline, must be computed once.
    pub(super) fn computed_limits(&self) -> TokenStream {
        let mut code = TokenStream::new();
        if let Some(limit) = self.policy.max_retries.as_ref().filter(|it| it.literal.is_none()) {
            let limit = strategy::retry_limit(Some(limit), self.paths);
            code.extend(generate!(let max_retries = #limit;));
        }
        for (name, time) in [
            ("max_duration", &self.policy.max_duration),
            ("deadline", &self.policy.deadline),
            ("reset_after", &self.policy.reset_after),
        ] {
            if let Some(time) = time.as_ref().filter(|it| it.literal.is_none()) {
                let (name, time) = (local(name), strategy::time_limit(Some(time), self.paths));
                code.extend(generate!(let #name = #time;));
            }
        }
        code.extend(
            self.policy.progress.as_ref().map(|value| generate!(let mut progress = #value;)),
        );
        code
    }

    fn limits(&self) -> TokenStream {
        let (policy, private) = (self.policy, &self.paths.private);
        let mut terms = generate!(#private::Terms::NONE);
        if let Some(limit) = &policy.max_retries {
            let limit = limit.literal.map_or_else(|| generate!(max_retries), |n| generate!(#n));
            terms.extend(generate!(.max_retries(#limit)));
        }
        terms.extend(self.time_option("max_duration", policy.max_duration.as_ref()));
        terms
    }

    /// The call of `Terms` for a time that is written, even as `None`.
    fn time_option(&self, name: &str, time: Option<&Value<Duration>>) -> Option<TokenStream> {
        if time.is_none() {
            self.policy.option(name)?;
        }
        let name = local(name);
        let time = match time {
            Some(time) if time.literal.is_none() => generate!(#name),
            time => strategy::time_limit(time, self.paths),
        };
        Some(generate!(.#name(#time)))
    }

    /// The function's own options, but for `budget`.
    pub(super) fn terms(&self) -> TokenStream {
        let mut terms = literal::limits(self.policy, self.paths).unwrap_or_else(|| self.limits());
        terms.extend(self.time_option("deadline", self.policy.deadline.as_ref()));
        terms.extend(self.time_option("reset_after", self.policy.reset_after.as_ref()));
        terms.extend(self.breaker().map(|it| generate!(.breaker(#it))));
        terms.extend(self.token().map(|token| generate!(.cancel(#token))));
        if cfg!(feature = "events") {
            let function = self.name.unraw().to_string();
            terms.extend(generate!(.origin(::core::module_path!(), #function)));
        }
        terms
    }

    /// For the steps before the `attempt` variable exists, which `budget` may use.
    pub(super) fn early_options(&self) -> TokenStream {
        self.layered(self.terms())
    }

    /// With `timeout`, which is evaluated once for each attempt.
    pub(super) fn timed_options(&self) -> TokenStream {
        let mut terms = self.terms();
        if self.policy.option("timeout").is_some() {
            let limit = strategy::time_limit(self.policy.timeout.as_ref(), self.paths);
            terms.extend(generate!(.timeout(#limit)));
        }
        self.layered(terms)
    }

    pub(super) fn layered_terms(&self) -> TokenStream {
        self.as_terms(self.terms())
    }

    pub(super) fn all_terms(&self) -> TokenStream {
        self.as_terms(self.budgeted_terms())
    }

    pub(super) fn options(&self) -> TokenStream {
        self.layered(self.budgeted_terms())
    }

    fn budgeted_terms(&self) -> TokenStream {
        let mut terms = self.terms();
        let budget = self.policy.budget.as_ref().map(borrowed);
        terms.extend(budget.map(|budget| generate!(.budget(#budget))));
        terms
    }

    fn as_terms(&self, own: TokenStream) -> TokenStream {
        match self.policy.caller {
            Some(_) => self.layered(own).into_iter().chain(generate!(.terms)).collect(),
            None => own,
        }
    }

    fn layered(&self, terms: TokenStream) -> TokenStream {
        match self.policy.caller.as_ref().map(borrowed) {
            Some(caller) => generate!(#terms.over(#caller)),
            None => generate!(#terms.alone()),
        }
    }

    pub(super) fn breaker(&self) -> Option<TokenStream> {
        self.policy.breaker.as_ref().map(borrowed)
    }

    pub(super) fn token(&self) -> Option<TokenStream> {
        self.policy.cancel.as_ref().map(borrowed)
    }
}

fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}
