//! One turn of the loop: an attempt, and the decision that follows it.

use proc_macro2::TokenStream;
use quote::quote_spanned;
use syn::ext::IdentExt;

use super::RetryLoop;
use crate::expand::Paths;
use crate::expand::rules::{Failure, Rules};
use crate::tokens::generated_at;

impl RetryLoop<'_> {
    pub(super) fn plain_turn(&self) -> TokenStream {
        let private = &self.paths.private;
        let (body, decide) = (self.finished_body(), self.decide_error());
        let fallible = self.fallible();
        quote_spanned! {generated_at(self.output.span)=>
            match #fallible::step(#body, &mut ledger, |error, ledger| #decide) {
                #private::Break(result) => return result,
                #private::Continue(wait) => wait,
            }
        }
    }

    /// Here `failed` is the attempt's error or, where there are `Ok` rules, its whole result.
    pub(super) fn full_turn(&self) -> TokenStream {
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
    pub(super) fn decider(&self, error: TokenStream) -> TokenStream {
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

    pub(super) fn origin(&self, error_text: TokenStream) -> Option<TokenStream> {
        cfg!(feature = "tracing").then(|| {
            let function = self.name.unraw().to_string();
            generate!(.origin(::core::module_path!(), #function, #error_text))
        })
    }

    pub(super) fn failed_error(&self) -> TokenStream {
        let private = &self.paths.private;
        if self.has_ok_rules() {
            generate!(failed.err())
        } else {
            generate!(#private::Some(failed))
        }
    }

    pub(super) fn lent_error(&self) -> TokenStream {
        let private = &self.paths.private;
        if self.has_ok_rules() {
            generate!(failed.as_ref().err())
        } else {
            generate!(#private::Some(&failed))
        }
    }
}
