//! The loop that `#[retro]` puts around a body. An option that is not used emits nothing.
//!
//! The loop stands in the function itself. Passing the body to a driver as `FnMut() -> Future`
//! would refuse `&mut self`, and as `AsyncFnMut` would lose `Send`.

mod attempt;
mod exit;
mod hooks;
mod turn;

use proc_macro2::{Ident, TokenStream};
use quote::quote_spanned;

use super::{Paths, strategy};
use crate::declaration::{Action, Declaration, Subject};
use crate::function::{Output, Site};
use crate::tokens::{first_span, generated_at};

pub struct RetryLoop<'a> {
    pub policy: &'a Declaration,
    pub paths: &'a Paths,
    pub site: &'a Site,
    pub output: &'a Output,
    pub name: &'a Ident,
}

impl RetryLoop<'_> {
    pub fn expand(&self) -> TokenStream {
        let set_up = self.set_up();
        let cancel_check = self.cancel_check();
        let attempt_variable = self.attempt_variable();
        let turn = if self.is_plain() { self.plain_turn() } else { self.full_turn() };
        let wait = self.wait();
        // `turn` yields only the wait, so the failed result is gone before it begins.
        let attempts = generate!(loop { #cancel_check #attempt_variable let wait = #turn; #wait; });
        match &self.policy.on_give_up {
            Some(hook) => {
                let result = &self.output.result;
                let give_up = self.call_hook(hook, generate!(failure), generate!(#result));
                generate!(#set_up let failure = #attempts; #give_up)
            }
            None => generate!(#set_up #attempts),
        }
    }

    fn is_plain(&self) -> bool {
        let policy = self.policy;
        [&policy.cancel, &policy.budget, &policy.caller].iter().all(|option| option.is_none())
            && policy.timeout.is_none()
            && policy.on_retry.is_none()
            && policy.on_give_up.is_none()
            && !self.has_ok_rules()
    }

    fn has_ok_rules(&self) -> bool {
        self.policy.rules.iter().any(|rule| matches!(rule.matcher.subject, Subject::Success))
    }

    /// Whether a cancelled wait has an `on_give_up` to hand the last error to.
    fn keeps_last_error(&self) -> bool {
        self.policy.cancel.is_some() && self.policy.on_give_up.is_some()
    }

    fn set_up(&self) -> TokenStream {
        let (policy, private) = (self.policy, &self.paths.private);
        let needs_sequences = policy.caller.is_some()
            || policy.rules.iter().any(
                |rule| matches!(&rule.action, Action::Backoff(backoff) if backoff.is_opaque()),
            );
        let count = policy.rules.len();
        let mut code = match needs_sequences {
            true => generate!(let mut ledger = #private::Entries::NEW;),
            false => generate!(let mut ledger = #private::Counts::<#count>::NEW;),
        };
        // A limit that is computed, such as the time left to a deadline, must be computed once.
        if let Some(limit) = policy.max_retries.as_ref().filter(|limit| limit.literal.is_none()) {
            let limit = strategy::retry_limit(Some(limit), self.paths);
            code.extend(generate!(let max_retries = #limit;));
        }
        if let Some(limit) = policy.max_duration.as_ref().filter(|limit| limit.literal.is_none()) {
            let limit = strategy::time_limit(Some(limit), self.paths);
            code.extend(generate!(let max_duration = #limit;));
        }
        let start = match self.site.is_async {
            true => generate!(#private::Stopwatch::asynchronous),
            false => generate!(#private::Stopwatch::blocking),
        };
        if policy.max_duration.is_some() || policy.attempt.is_some() {
            code.extend(generate!(let stopwatch = #start();));
        } else if let Some(caller) = self.caller() {
            code.extend(generate!(let stopwatch = #private::stored::stopwatch(#caller, #start);));
        }
        if self.keeps_last_error() {
            code.extend(generate!(let mut last = #private::None;));
        }
        code
    }

    // These three are borrowed at each use, so that the body may borrow `self` mutably in between.
    fn caller(&self) -> Option<TokenStream> {
        self.policy.caller.as_ref().map(borrowed)
    }

    fn budget(&self) -> Option<TokenStream> {
        self.policy.budget.as_ref().map(borrowed)
    }

    fn token(&self) -> Option<TokenStream> {
        self.policy.cancel.as_ref().map(borrowed)
    }

    fn max_duration(&self) -> TokenStream {
        let private = &self.paths.private;
        match (&self.policy.max_duration, self.caller()) {
            (_, Some(caller)) => generate!(#private::stored::max_duration(#caller)),
            (Some(limit), _) if limit.literal.is_none() => generate!(max_duration),
            (limit, _) => strategy::time_limit(limit.as_ref(), self.paths),
        }
    }

    /// A call of `From` whose absence is reported at the option's name.
    fn converted(&self, option: &str, conversion: TokenStream) -> TokenStream {
        let span = generated_at(self.policy.option(option).unwrap_or(self.name).span());
        let private = self.paths.private_at(span);
        let conversion = conversion.into_iter().map(|mut token| {
            token.set_span(span);
            token
        });
        quote_spanned!(span=> #private::#(#conversion)*())
    }

    /// Every use has the return type's span, so one that is no `Result` gives a single error there.
    fn fallible(&self) -> TokenStream {
        let (private, Output { result, span, .. }) = (&self.paths.private, self.output);
        if self.is_plain() {
            return quote_spanned!(generated_at(*span)=> <#result as #private::Fallible>);
        }
        let (located, span) = (self.paths.private_at(*span), generated_at(*span));
        quote_spanned!(span=> <#located::Returned<#result> as #private::Fallible>)
    }

    fn split(&self, result: TokenStream) -> TokenStream {
        let fallible = self.fallible();
        quote_spanned!(generated_at(self.output.span)=> #fallible::split(#result))
    }

    fn join(&self, result: TokenStream) -> TokenStream {
        let fallible = self.fallible();
        quote_spanned!(generated_at(self.output.span)=> #fallible::join(#result))
    }

    fn wait(&self) -> TokenStream {
        let private = &self.paths.private;
        match (self.site.is_async, self.token()) {
            (true, None) => generate!(#private::sleep(wait).await),
            (true, Some(token)) => {
                generate!(let sleep = #private::sleep_unless_cancelled(wait, #token); sleep.await)
            }
            (false, None) => generate!(#private::block(wait)),
            (false, Some(token)) => generate!(#private::block_unless_cancelled(wait, #token)),
        }
    }
}

/// Deref coercion then accepts the value, a reference to it, or an `Arc` of it.
fn borrowed(expression: &TokenStream) -> TokenStream {
    quote_spanned!(generated_at(first_span(expression))=> &(#expression))
}
