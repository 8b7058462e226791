//! The loop that `#[retro]` puts around a body: the body, the rules, and calls of `Caller`'s steps.
//! An option that is not used emits nothing.
//!
//! The loop stands in the function itself. Passing the body to a driver as `FnMut() -> Future`
//! would refuse `&mut self`, and as `AsyncFnMut` would lose `Send`.

mod attempt;
mod hedge;
mod hooks;
mod options;
mod result;

use proc_macro2::{Ident, TokenStream};
use quote::quote_spanned;

use super::Paths;
use super::rules::{Failure, Rules};
use crate::declaration::{Action, Declaration};
use crate::function::{Output, Site};
use crate::tokens::generated_at;

pub struct RetryLoop<'a> {
    pub policy: &'a Declaration,
    pub paths: &'a Paths,
    pub site: &'a Site,
    pub output: &'a Output,
    pub name: &'a Ident,
}

impl RetryLoop<'_> {
    pub fn expand(&self) -> TokenStream {
        let (begin, attempt, wait) = (self.begin(), self.attempt_variable(), self.wait());
        // Each turn yields only the wait, so the failed result is gone before that begins.
        if self.is_plain() {
            let (admit, turn) = (self.policy.breaker.as_ref().map(|_| self.admit()), self.settle());
            // A flag fits in a future's padding, and is quicker to test than the counts.
            let flag = cfg!(feature = "events").then(|| generate!(let mut has_retried = false;));
            let raise = cfg!(feature = "events").then(|| generate!(has_retried = true;));
            return generate!(#begin #flag loop { #admit #attempt let wait = #turn; #raise #wait; });
        }
        let (admit, turn) = (self.admit(), self.steps());
        let result = self.result(generate!(loop {
            #admit
            #attempt
            let wait = #turn;
            #wait;
        }));
        generate!(#begin #result)
    }

    /// Whether it has only error rules, limits and a breaker, for which the steps come as one.
    fn is_plain(&self) -> bool {
        const PLAIN: [&str; 6] =
            ["on", "max_retries", "max_duration", "breaker", "attempt", "crate"];
        self.policy.written.iter().all(|option| PLAIN.iter().any(|plain| option == plain))
            && !self.policy.has_ok_rules()
            && self.policy.deadline.is_none()
    }

    fn has_sequences(&self) -> bool {
        let is_opaque = |action: &Action| matches!(action, Action::Backoff(it) if it.is_opaque());
        self.policy.rules.iter().any(|rule| is_opaque(&rule.action))
    }

    fn may_start_afresh(&self) -> bool {
        self.policy.progress.is_some()
            || self.policy.reset_after.is_some()
            || self.policy.caller.is_some()
    }

    fn begin(&self) -> TokenStream {
        let (policy, Paths { retro, private }) = (self.policy, self.paths);
        let count = policy.rules.len();
        let ledger = match self.has_sequences() || self.may_start_afresh() {
            true => generate!(#private::Entries::NEW),
            false => generate!(#private::Counts::<#count>::NEW),
        };
        let timeline = || match self.site.is_async {
            true => generate!(#private::Timeline::Async),
            false => generate!(#private::Timeline::Blocking),
        };
        let has_attempt = policy.attempt.is_some() || policy.shared_attempt.is_some();
        let times = [&policy.max_duration, &policy.deadline, &policy.reset_after];
        let clock = if times.iter().any(|time| time.is_some()) || has_attempt {
            let timeline = timeline();
            generate!(#private::Stopwatch::start(#timeline))
        } else if policy.caller.is_some() {
            let (options, timeline) = (self.early_options(), timeline());
            generate!(#options.terms.stopwatch(#timeline))
        } else {
            generate!(())
        };
        // Only `on_give_up` can be handed the last error of a cancelled wait.
        let last = match policy.cancel.is_some() && policy.on_give_up.is_some() {
            true => generate!(#private::None),
            false => generate!(()),
        };
        let limits = self.computed_limits();
        generate!(#limits let mut call = #retro::Caller::__begin(#ledger, #clock, #last);)
    }

    fn may_have_breaker(&self) -> bool {
        self.policy.breaker.is_some() || self.policy.caller.is_some()
    }

    /// The steps before an attempt. Only a call that may have a breaker keeps their `pass`.
    fn admit(&self) -> TokenStream {
        let (private, options) = (&self.paths.private, self.early_options());
        let step = match self.breaker_error() {
            Some(error) => generate!(call.before_guarded_attempt(#options, |open| #error)),
            None => generate!(call.before_attempt(#options)),
        };
        let pass = if self.may_have_breaker() { generate!(pass) } else { generate!(_) };
        let refusal = generate!(#private::Err(refusal));
        let end = match self.is_plain() {
            true => self.join(generate!(#private::last_result(#refusal))),
            false => refusal,
        };
        generate! {
            let #pass = match #step {
                #private::Ok(pass) => pass,
                #private::Err(refusal) => break #end,
            };
        }
    }

    fn settle(&self) -> TokenStream {
        let (private, fallible) = (&self.paths.private, self.fallible());
        let (body, terms) = (self.finished_body(), self.terms());
        let rules = self.error_rules(Failure::Returned);
        let ledger = self.has_sequences().then(|| generate!(let ledger = &mut call.ledger;));
        let decide = match self.policy.breaker {
            Some(_) => generate!(after_guarded_failure(matched, error, #terms, ticket)),
            None => generate!(after_plain_failure(matched, error, #terms)),
        };
        let after_failure = generate!(|call, error| {
            #ledger
            let matched = #rules;
            call.#decide
        });
        let settle = |result: TokenStream| {
            quote_spanned! {generated_at(self.output.span)=>
                match #fallible::settle(#result, &mut call, #after_failure) {
                    #private::Break(result) => return result,
                    #private::Continue(wait) => wait,
                }
            }
        };
        let breaker = self.breaker().map(|breaker| generate!(pass.succeed(#breaker);));
        let recovery = cfg!(feature = "events")
            .then(|| generate!(if has_retried { call.after_recovery(#terms); }));
        if breaker.is_none() && recovery.is_none() {
            return settle(body);
        }
        let ticket = breaker.is_some().then(|| generate!(let ticket = pass.ticket;));
        let (result, success) = (self.split(body), self.join(generate!(#private::Ok(value))));
        let settled = settle(self.join(generate!(#private::Err(error))));
        generate!(match #result {
            #private::Ok(value) => {
                #breaker
                #recovery
                return #success;
            }
            #private::Err(error) => {
                #ticket
                #settled
            }
        })
    }

    /// What is read before the rules, to see if the call starts afresh.
    fn review(&self) -> TokenStream {
        let progress = self.policy.progress.as_ref().map(|value| {
            let may_retry_ok = self.policy.has_ok_rules() || self.policy.caller.is_some();
            generate!(let attempted = attempted.progress(#may_retry_ok, &mut progress, || #value);)
        });
        let review = (self.has_sequences() && self.may_start_afresh()).then(|| {
            let terms = self.layered_terms();
            generate!(let attempted = attempted.review(&mut call, #terms);)
        });
        generate!(#progress #review)
    }

    fn meet_rules(&self) -> TokenStream {
        let error_rules = self.error_rules(Failure::MayBeTimeout);
        let ok_rules = self.policy.has_ok_rules().then(|| {
            let rules = self.rules(Failure::Returned).for_successes();
            generate!(.ok_rules(&mut call, |result, ledger| 'rules: { #rules }))
        });
        let admitted = self.may_have_breaker().then(|| generate!(.admitted(&pass)));
        generate! {
            let attempted = attempted #admitted
                .error_rules(&mut call, |error, timed_out, ledger| #error_rules) #ok_rules;
        }
    }

    fn steps(&self) -> TokenStream {
        let (private, options, hooks) = (&self.paths.private, self.options(), self.retry_hooks());
        let attempt = if self.policy.hedge.is_some() {
            self.race()
        } else {
            let (run, review, rules) = (self.run(), self.review(), self.meet_rules());
            generate!(let attempted = #run; #review #rules)
        };
        generate!({
            #attempt
            let retrying = match attempted.after_attempt(&mut call, #options) {
                #private::Break(ending) => break ending,
                #private::Continue(retrying) => retrying,
            };
            #hooks
            let next = retrying.after_hook(&mut call, #options);
            match next {
                #private::Break(ending) => break ending,
                #private::Continue(wait) => wait,
            }
        })
    }

    fn rules(&self, failure: Failure) -> Rules<'_> {
        Rules::new(self.policy, self.paths, failure, &self.output.error)
    }

    /// The first match, and how to get the error's text for an event.
    fn error_rules(&self, failure: Failure) -> TokenStream {
        let (private, rules) = (&self.paths.private, self.rules(failure).for_errors());
        match cfg!(feature = "events") {
            true => {
                generate!(('rules: { #rules }, #private::Describe(#private::Some(error)).text()))
            }
            false => generate!(('rules: { #rules }, #private::None)),
        }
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
