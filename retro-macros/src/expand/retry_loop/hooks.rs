//! Calling `on_retry` and `on_give_up`.

use proc_macro2::TokenStream;
use quote::quote_spanned;

use super::RetryLoop;
use crate::declaration::Hook;
use crate::tokens::{first_span, generated_at};

impl RetryLoop<'_> {
    pub(super) fn notify(&self, hook: &Hook) -> TokenStream {
        let private = &self.paths.private;
        let error = self.lent_error();
        let call =
            self.call_hook(hook, generate!(#private::retry(attempts, wait, #error)), generate!(()));
        let decision = match self.policy.max_duration.is_some() || self.policy.caller.is_some() {
            true => {
                let decider = self.decider(error);
                generate!(#decider.confirm(attempts, wait))
            }
            false => generate!(decision),
        };
        generate! {
            let decision =
                if let #private::Ok(wait) = decision { #call; #decision } else { decision };
        }
    }

    pub(super) fn call_hook(
        &self,
        hook: &Hook,
        argument: TokenStream,
        returns: TokenStream,
    ) -> TokenStream {
        let (private, tokens) = (&self.paths.private, &hook.tokens);
        // Calling a named function in place, rather than passing it on, does not move it.
        let closure = match hook.is_closure {
            true => tokens.clone(),
            false => quote_spanned!(generated_at(first_span(tokens))=> |event| (#tokens)(event)),
        };
        match hook.asyncness {
            Some(_) => generate!({
                let (event, hook) = #private::async_hook::<_, #returns, _>(#argument, #closure);
                hook(event).await
            }),
            None => generate!(#private::hook::<_, #returns>(#argument, #closure)),
        }
    }
}
