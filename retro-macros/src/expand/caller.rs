//! `caller!`

use proc_macro2::{Span, TokenStream};
use quote::format_ident;
use syn::Type;

use super::rules::{Failure, Rules};
use super::{Expansion, Paths, strategy};
use crate::declaration::{Action, Backoff, Declaration, Macro, Matcher};
use crate::errors::Errors;
use crate::function::Output;
use crate::tokens::mentions;
use crate::{parse, validate};

pub fn caller(input: TokenStream) -> Expansion {
    let mut errors = Errors::default();
    let policy = parse::policy(input.clone(), Macro::Caller, &mut errors);
    validate::policy(&policy, Macro::Caller, &mut errors);
    validate::nothing_awaits(&policy, &mut errors);
    if policy.option("error").is_none() && !policy.incomplete {
        errors.add(input, "the error type is missing; begin with `error = YourError,`");
    }
    let paths = Paths::of(&policy);
    let retro = &paths.retro;
    let code = match &policy.error {
        Some(error) if errors.is_empty() => build(&policy, error, &paths),
        Some(error) => generate!(#retro::Caller::<#error>::new()),
        None => generate!(#retro::Caller::new()),
    };
    Expansion { code, errors }
}

fn build(policy: &Declaration, error: &Type, paths: &Paths) -> TokenStream {
    let private = &paths.private;
    let rules = Rules::new(policy, paths, Failure::Returned, Output::borrows(error));
    let (mut strategies, mut tests) = (TokenStream::new(), TokenStream::new());
    for (position, rule) in policy.rules.iter().enumerate() {
        let Action::Backoff(backoff) = &rule.action else {
            let label = &rule.matcher.label;
            tests.extend(
                rules.when(&rule.matcher, &generate!(return #private::Matched::Stop(#label))),
            );
            continue;
        };
        let mut strategy = strategy::build(backoff, paths);
        // Built now where it can be, so that `constant(config.delay)` need not outlive `config`.
        if !depends_on_error(backoff, &rule.matcher) {
            let name = format_ident!("strategy{position}", span = Span::mixed_site());
            strategies.extend(generate!(let #name = #strategy;));
            strategy = generate!(::core::clone::Clone::clone(&#name));
        }
        let label = &rule.matcher.label;
        let matched = generate!(#private::Matched::written(#label, #strategy));
        let test = rules.when(&rule.matcher, &generate!(return #matched));
        tests.extend(generate!(if !stops_only { #test }));
    }

    let count = policy.rules.len();
    let max_retries = strategy::retry_limit(policy.max_retries.as_ref(), paths);
    let max_duration = strategy::time_limit(policy.max_duration.as_ref(), paths);
    let budget = policy.budget.as_ref().map(|budget| generate!(.budget(#budget)));
    let on_retry =
        policy.on_retry.as_ref().map(|hook| &hook.tokens).map(|hook| generate!(.on_retry(#hook)));
    generate! {
        #strategies
        #private::written::caller::<#error>(
            #count,
            #max_retries,
            #max_duration,
            #private::Describe::<#error>(#private::None).text(),
            move |#private::Question { error, timed_out, stops_only }| { #tests #private::Matched::Nothing },
        ) #budget #on_retry
    }
}

fn depends_on_error(backoff: &Backoff, matcher: &Matcher) -> bool {
    matcher.bindings.iter().any(|name| mentions(backoff.written.clone(), &name.to_string()))
        || matcher.guard.as_ref().is_some_and(|guard| mentions(guard.clone(), "let"))
}
