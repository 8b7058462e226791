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

    /// One attempt, run to its end.
    pub(super) fn finished_body(&self) -> TokenStream {
        let body = self.body();
        if self.site.is_async { generate!(#body.await) } else { body }
    }

    /// One attempt, under its own time limits and shared ones, as an `Attempted`.
    pub(super) fn run(&self) -> TokenStream {
        let (policy, private) = (self.policy, &self.paths.private);
        let may_share_limits = self.site.is_async && policy.caller.is_some();
        if let Some((limit, error)) = strategy::timeout(policy, self.paths) {
            if !may_share_limits && policy.deadline.is_none() {
                let cut = generate!(#private::Attempted::timed_out(#error));
                return self.limited(generate!(let limit = #limit;), cut);
            }
        }
        if policy.drops_attempts() {
            let options = self.timed_options();
            let limit = generate!(let cutoff = call.cutoff(#options); let limit = cutoff.limit;);
            self.limited(limit, self.cut())
        } else if may_share_limits {
            let (body, options) = (self.body(), self.timed_options());
            generate!({
                let mut timeout = #private::SharedTimeout::none();
                timeout.start(&mut call, #options);
                let attempt = ::core::pin::pin!(#body);
                timeout.run(attempt).await
            })
        } else {
            self.returned(self.finished_body())
        }
    }

    fn limited(&self, set_limit: TokenStream, cut: TokenStream) -> TokenStream {
        let private = &self.paths.private;
        let (body, returned) = (self.body(), self.returned(generate!(result)));
        generate!({
            #set_limit
            let finished = {
                let attempt = ::core::pin::pin!(#body);
                #private::timeout(limit, attempt).await
            };
            match finished {
                #private::Ok(result) => #returned,
                #private::Err(_) => #cut,
            }
        })
    }

    pub(super) fn returned(&self, result: TokenStream) -> TokenStream {
        let (private, result) = (&self.paths.private, self.split(result));
        generate!(#private::Attempted::returned(#result))
    }

    /// The attempt that `cutoff` has dropped.
    pub(super) fn cut(&self) -> TokenStream {
        let timeout = strategy::timeout(self.policy, self.paths).map(|(_, error)| error);
        let deadline = strategy::deadline(self.policy, self.paths).map(|(_, error)| error);
        match (timeout, deadline) {
            (Some(timeout), Some(deadline)) => {
                generate!(cutoff.cut(|is_deadline| match is_deadline { true => #deadline, false => #timeout }))
            }
            (Some(error), None) | (None, Some(error)) => generate!(cutoff.cut(|_| #error)),
            (None, None) => generate!(cutoff.cut_as_shared()),
        }
    }
}
