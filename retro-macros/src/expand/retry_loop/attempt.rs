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
    fn body(&self) -> TokenStream {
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

    /// One attempt, run to its end.
    pub(super) fn finished_body(&self) -> TokenStream {
        let body = self.body();
        if self.site.is_async { generate!(#body.await) } else { body }
    }

    /// One attempt's result. Under a timeout it also sets `timed_out`.
    pub(super) fn run(&self) -> TokenStream {
        let Some(limit) = &self.policy.timeout else {
            return self.split(self.finished_body());
        };
        let (private, body) = (&self.paths.private, self.body());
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
