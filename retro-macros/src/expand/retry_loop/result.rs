//! From the end of the call to the function's own result.

use proc_macro2::TokenStream;
use quote::quote_spanned;

use super::RetryLoop;
use crate::expand::strategy;
use crate::function::Output;
use crate::tokens::generated_at;

impl RetryLoop<'_> {
    /// `attempts` is the loop, which gives what `Caller::call` would.
    pub(super) fn result(&self, attempts: TokenStream) -> TokenStream {
        let (policy, private) = (self.policy, &self.paths.private);
        let named = policy.cancel_error.as_ref();
        if let Some(hook) = &policy.on_give_up {
            let success = self.join(generate!(#private::Ok(value)));
            let failure = match named {
                Some(error) => generate!(#private::or_named(failure, || #error)),
                None => generate!(failure),
            };
            let give_up = self.call_hook(hook, generate!(failure), self.output.result.clone());
            return generate! {
                let failure = match #attempts {
                    #private::Ok(value) => return #success,
                    #private::Err(failure) => #failure,
                };
                #give_up
            };
        }
        let Some(cancel) = policy.option("cancel") else {
            return self.join(generate!(#private::last_result(#attempts)));
        };
        let converted = || self.paths.conversion(cancel, generate!(FromCancelled::cancelled()));
        let error = named.cloned().unwrap_or_else(converted);
        let returned = self.join(generate!(result));
        let cancelled = self.join(generate!(#private::Err(#error)));
        generate! {
            if let #private::Some(result) = #private::unless_cancelled(#attempts) {
                return #returned;
            }
            #cancelled
        }
    }

    /// An `Option` of the error for an open breaker. `on_give_up` can do without one.
    pub(super) fn breaker_error(&self) -> Option<TokenStream> {
        let (policy, private) = (self.policy, &self.paths.private);
        let error = strategy::breaker_error(policy, self.paths)?;
        if policy.on_give_up.is_none() || policy.breaker_error.is_some() {
            return Some(generate!(#private::Some(#error)));
        }
        let fallible = self.fallible();
        Some(generate!(#private::Convert::<#fallible::Error>(#private::None).breaker_open(open)))
    }

    /// Every use has the return type's span, so one that is no `Result` gives a single error there.
    pub(super) fn fallible(&self) -> TokenStream {
        let (private, Output { result, span, .. }) = (&self.paths.private, self.output);
        if self.is_plain() && self.policy.breaker.is_none() && !cfg!(feature = "events") {
            return quote_spanned!(generated_at(*span)=> <#result as #private::Fallible>);
        }
        let (located, span) = (self.paths.private_at(*span), generated_at(*span));
        quote_spanned!(span=> <#located::Returned<#result> as #private::Fallible>)
    }

    pub(super) fn split(&self, result: TokenStream) -> TokenStream {
        let fallible = self.fallible();
        quote_spanned!(generated_at(self.output.span)=> #fallible::split(#result))
    }

    pub(super) fn join(&self, result: TokenStream) -> TokenStream {
        let fallible = self.fallible();
        quote_spanned!(generated_at(self.output.span)=> { let result = #result; #fallible::join(result) })
    }
}
