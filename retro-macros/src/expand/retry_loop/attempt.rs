//! Running the body once.

use proc_macro2::{Delimiter, Group, TokenStream};
use quote::quote_spanned;

use super::RetryLoop;
use crate::expand::strategy;
use crate::tokens::generated_at;

impl RetryLoop<'_> {
    pub(super) fn attempt_variable(&self) -> Option<TokenStream> {
        let (own, shared) = (self.policy.attempt.as_ref(), self.policy.shared_attempt.as_ref());
        own.or(shared)?;
        let terms = self.layered_terms();
        // Not every method of a block uses the block's.
        let shared =
            shared.map(|name| generate!(let #name = call.attempt(#terms); let _ = &#name;));
        let own = own.map(|name| generate!(let #name = call.attempt(#terms);));
        Some(generate!(#shared #own))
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

    /// One attempt, under its own timeout or a shared one, as an `Attempted`.
    pub(super) fn run(&self) -> TokenStream {
        let (policy, private) = (self.policy, &self.paths.private);
        let returned = |result| {
            let result = self.split(result);
            generate!(#private::Attempted::returned(#result))
        };
        let may_share_one = self.site.is_async && policy.caller.is_some();
        match strategy::timeout(policy, self.paths) {
            Some((limit, error)) => {
                let (body, returned) = (self.body(), returned(generate!(result)));
                generate!({
                    let limit = #limit;
                    let finished = {
                        let attempt = ::core::pin::pin!(#body);
                        #private::timeout(limit, attempt).await
                    };
                    match finished {
                        #private::Ok(result) => #returned,
                        #private::Err(_) => #private::Attempted::timed_out(#error),
                    }
                })
            }
            None if may_share_one && policy.option("timeout").is_none() => {
                let (body, options) = (self.body(), self.early_options());
                generate!({
                    let mut timeout = #private::SharedTimeout::none();
                    timeout.start(#options);
                    let attempt = ::core::pin::pin!(#body);
                    timeout.run(attempt).await
                })
            }
            None => returned(self.finished_body()),
        }
    }
}
