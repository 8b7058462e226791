//! The loop that `#[retro]` puts around a body. An option that is not used emits nothing.
//!
//! The loop stands in the function itself. Passing the body to a driver as `FnMut() -> Future`
//! would refuse `&mut self`, and as `AsyncFnMut` would lose `Send`.

use proc_macro2::{Delimiter, Group, Ident, TokenStream};
use quote::quote_spanned;
use syn::ext::IdentExt;

use super::rules::{Failure, Rules};
use super::{Paths, strategy};
use crate::function::{Output, Site};
use crate::policy::{Action, Hook, Policy, Subject};
use crate::tokens::{first_span, generated_at};

pub struct RetryLoop<'a> {
    pub policy: &'a Policy,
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

    fn cancel_check(&self) -> Option<TokenStream> {
        let Paths { retro, private } = self.paths;
        let token = self.token()?;
        let origin = self.origin(generate!(#private::None));
        let (exit, release) = match self.keeps_last_error() {
            true => (self.exit_cancelled(generate!(last)), Some(generate!(let _ = last.take();))),
            false => (self.exit_cancelled(TokenStream::new()), None),
        };
        Some(generate! {
            if #retro::CancellationToken::is_cancelled(#token) {
                let attempts = #private::Ledger::retries(&ledger);
                #private::Decider::NEW #origin.abandon(attempts, #retro::Reason::Cancelled);
                #exit;
            }
            #release
        })
    }

    /// Leaves a cancelled call. `last` is an `Option` of its last error.
    fn exit_cancelled(&self, last: TokenStream) -> TokenStream {
        let Paths { retro, private } = self.paths;
        let named = self.policy.cancel_error.as_ref();
        if self.policy.on_give_up.is_some() {
            let or_named = named.map(|error| generate!(.or_else(|| #private::Some(#error))));
            return generate!(break #private::gave_up(#retro::Reason::Cancelled, attempts, #last #or_named));
        }
        let error = named
            .cloned()
            .unwrap_or_else(|| self.converted("cancel", generate!(FromCancelled::cancelled)));
        let result = self.join(generate!(#private::Err(#error)));
        generate!(return #result)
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

    fn attempt_variable(&self) -> Option<TokenStream> {
        let private = &self.paths.private;
        let name = self.policy.attempt.as_ref()?;
        let max_duration = self.max_duration();
        let attempt = generate!(#private::attempt(#private::Ledger::retries(&ledger) + 1, stopwatch, #max_duration));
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
            true => {
                quote_spanned!(span=> async { if false { return #private::never::<#result>(); } #body })
            }
            false => quote_spanned!(span=> #private::once::<#result>(|| #body)),
        }
    }

    fn plain_turn(&self) -> TokenStream {
        let private = &self.paths.private;
        let (body, decide) = (self.body(), self.decide_error());
        let awaited = self.site.is_async.then(|| generate!(.await));
        let fallible = self.fallible();
        quote_spanned! {generated_at(self.output.span)=>
            match #fallible::step(#body #awaited, &mut ledger, |error, ledger| #decide) {
                #private::Break(result) => return result,
                #private::Continue(wait) => wait,
            }
        }
    }

    /// Here `failed` is the attempt's error or, where there are `Ok` rules, its whole result.
    fn full_turn(&self) -> TokenStream {
        let private = &self.paths.private;
        let timed_out = self.policy.timeout.as_ref().map(|_| generate!(let timed_out;));
        let judge = if self.has_ok_rules() { self.judge_result() } else { self.judge_error() };
        let notify = self.policy.on_retry.as_ref().map(|hook| self.notify(hook));
        let keep = self.keeps_last_error().then(|| {
            let error = self.failed_error();
            generate!(last = #error;)
        });
        let give_up = self.give_up();
        generate!({
            #timed_out
            let attempts = #private::Ledger::retries(&ledger) + 1;
            #judge
            #notify
            match decision {
                #private::Ok(wait) => { #keep wait }
                #give_up
            }
        })
    }

    /// One attempt's result. Under a timeout it also sets `timed_out`.
    fn run(&self) -> TokenStream {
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

    fn judge_error(&self) -> TokenStream {
        let private = &self.paths.private;
        let succeed = self.succeed(generate!(#private::Ok(value)));
        let (run, decide) = (self.run(), self.decide_error());
        generate! {
            let failed = match #run {
                #private::Ok(value) => { #succeed }
                #private::Err(error) => error,
            };
            let decision = #private::cold(&failed, &mut ledger, |error, ledger| #decide);
        }
    }

    fn judge_result(&self) -> TokenStream {
        let private = &self.paths.private;
        let (ok_rules, error_rules) = (self.rules().for_successes(), self.rules().for_errors());
        let decider = self.decider(self.lent_error());
        let (run, succeed) = (self.run(), self.succeed(generate!(failed)));
        generate! {
            let failed = #run;
            let decision = #private::once(|| {
                let ledger = &mut ledger;
                let matched = 'rules: {
                    let #private::Err(error) = &failed else { #ok_rules return #private::None };
                    #error_rules
                };
                #private::Some(#decider.decide(ledger, matched))
            });
            let #private::Some(decision) = decision else { #succeed };
        }
    }

    fn rules(&self) -> Rules<'_> {
        let failure =
            if self.policy.timeout.is_some() { Failure::MayBeTimeout } else { Failure::Returned };
        Rules::new(self.policy, self.paths, failure, self.output.error_borrows)
    }

    fn decide_error(&self) -> TokenStream {
        let private = &self.paths.private;
        let decider = self.decider(generate!(#private::Some(error)));
        if let Some(caller) = self.caller() {
            return generate!(#private::stored::decide(error, #caller, &#decider, ledger));
        }
        // The rules come first: a guard may borrow `self` mutably, and the decider borrows from it.
        let rules = self.rules().for_errors();
        generate!({ let matched = 'rules: { #rules }; #decider.decide(ledger, matched) })
    }

    /// `error` is an `Option` of a reference to the error.
    fn decider(&self, error: TokenStream) -> TokenStream {
        let (policy, Paths { retro, private }) = (self.policy, self.paths);
        let mut decider = match self.caller() {
            Some(caller) => generate!(#private::stored::decider(#caller, stopwatch)),
            None => generate!(#private::Decider::NEW),
        };
        if let Some(limit) = &policy.max_retries {
            let limit =
                limit.literal.map_or_else(|| generate!(max_retries), |limit| generate!(#limit));
            decider.extend(generate!(.max_retries(#limit)));
        }
        if policy.max_duration.is_some() {
            let limit = self.max_duration();
            decider.extend(generate!(.max_duration(#limit, stopwatch)));
        }
        decider.extend(self.budget().map(|budget| generate!(.budget(#budget))));
        decider.extend(
            self.token().map(
                |token| generate!(.cancelled(#retro::CancellationToken::is_cancelled(#token))),
            ),
        );
        decider.extend(self.origin(generate!(#private::Describe(#error).text())));
        decider
    }

    fn origin(&self, error_text: TokenStream) -> Option<TokenStream> {
        cfg!(feature = "tracing").then(|| {
            let function = self.name.unraw().to_string();
            generate!(.origin(::core::module_path!(), #function, #error_text))
        })
    }

    fn succeed(&self, result: TokenStream) -> TokenStream {
        let private = &self.paths.private;
        let refill = (self.budget().map(|budget| generate!(#private::deposit(#budget);)))
            .or_else(|| self.caller().map(|caller| generate!(#private::stored::succeed(#caller);)));
        let result = self.join(result);
        generate!(#refill return #result)
    }

    fn notify(&self, hook: &Hook) -> TokenStream {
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
        generate!(let decision = if let #private::Ok(wait) = decision { #call; #decision } else { decision };)
    }

    fn call_hook(&self, hook: &Hook, argument: TokenStream, returns: TokenStream) -> TokenStream {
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

    /// The match arms for a decision to give up.
    fn give_up(&self) -> TokenStream {
        let Paths { retro, private } = self.paths;
        let cancelled = self.policy.cancel.as_ref().map(|_| {
            let exit = self.exit_cancelled(self.failed_error());
            generate!(#private::Err(#retro::Reason::Cancelled) => #exit,)
        });
        let hand_over =
            |error| generate!(break #private::gave_up(reason, attempts, #private::Some(#error)));
        let exit = match (self.policy.on_give_up.is_some(), self.has_ok_rules()) {
            (true, false) => hand_over(generate!(failed)),
            (true, true) => {
                let (hand_over, result) =
                    (hand_over(generate!(error)), self.join(generate!(success)));
                generate!(match failed { #private::Err(error) => #hand_over, success => return #result })
            }
            (false, has_ok_rules) => {
                let result = self.join(if has_ok_rules {
                    generate!(failed)
                } else {
                    generate!(#private::Err(failed))
                });
                generate!(return #result)
            }
        };
        generate!(#cancelled #private::Err(reason) => #exit,)
    }

    fn failed_error(&self) -> TokenStream {
        let private = &self.paths.private;
        if self.has_ok_rules() {
            generate!(failed.err())
        } else {
            generate!(#private::Some(failed))
        }
    }

    fn lent_error(&self) -> TokenStream {
        let private = &self.paths.private;
        if self.has_ok_rules() {
            generate!(failed.as_ref().err())
        } else {
            generate!(#private::Some(&failed))
        }
    }

    /// Every use has the return type's span, so one that is no `Result` gives a single error there.
    fn fallible(&self) -> TokenStream {
        let (private, Output { result, span, .. }) = (&self.paths.private, self.output);
        if self.is_plain() {
            return quote_spanned!(generated_at(*span)=> <#result as #private::Fallible>);
        }
        let span = generated_at(*span);
        quote_spanned!(span=> <#private::Returned<#result> as #private::Fallible>)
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
