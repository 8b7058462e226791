//! Running the body once.

use proc_macro2::{Delimiter, Group, TokenStream};
use quote::quote_spanned;

use super::RetryLoop;
use crate::expand::strategy;
use crate::tokens::generated_at;

impl RetryLoop<'_> {
    pub(super) fn attempt_variable(&self) -> Option<TokenStream> {
        let private = &self.paths.private;
        let name = self.policy.attempt.as_ref()?;
        let max_duration = self.max_duration();
        let number = generate!(#private::Ledger::retries(&ledger) + 1);
        let attempt = generate!(#private::attempt(#number, stopwatch, #max_duration));
        Some(match self.token() {
            Some(token) => generate!(let #name = #private::cancellable(#attempt, #token);),
            None => generate!(let #name = #attempt;),
        })
    }

    /// One attempt: a closure's result, or a future. Neither is `move`, so the parameters stay the
    /// same variables, and in both `return` and `?` end only the attempt.
    pub(super) fn body(&self) -> TokenStream {
        let (private, result) = (&self.paths.private, &self.output.result);
        let mut body = Group::new(Delimiter::Brace, self.site.attempt.stream());
        let span = generated_at(self.site.attempt.span());
        body.set_span(span);
        match self.site.is_async {
            true => quote_spanned! {span=>
                async { if false { return #private::never::<#result>(); } #body }
            },
            false => quote_spanned!(span=> #private::once::<#result>(|| #body)),
        }
    }

    /// One attempt's result. Under a timeout it also sets `timed_out`.
    pub(super) fn run(&self) -> TokenStream {
        let (private, body) = (&self.paths.private, self.body());
        let Some(limit) = &self.policy.timeout else {
            let awaited = self.site.is_async.then(|| generate!(.await));
            return self.split(generate!(#body #awaited));
        };
        let limit = strategy::time_limit(Some(limit), self.paths);
        let error = (self.policy.timeout_error.clone())
            .unwrap_or_else(|| self.converted("timeout", generate!(FromTimedOut::timed_out)));
        let split = self.split(generate!(result));
        generate!({
            let limit = #limit;
            let finished = {
                let attempt = ::core::pin::pin!(#body);
                #private::timeout(limit, attempt).await
            };
            timed_out = finished.is_err();
            match finished {
                #private::Ok(result) => #split,
                #private::Err(_) => #private::Err(#error),
            }
        })
    }
}
