//! `budget` and `breaker` as a function or a task lends them to a step.

use proc_macro2::TokenStream;
use quote::quote_spanned;

use super::Paths;
use crate::declaration::{Declaration, Lasting, LastingKind};
use crate::tokens::{borrowed, first_span, generated_at};

/// Declares those that are made in place, once for all calls.
pub fn statics(policy: &Declaration, Paths { retro, .. }: &Paths) -> TokenStream {
    let made = |it: &Option<Lasting>| {
        it.as_ref().filter(|it| it.kind == LastingKind::Constructor).map(|it| it.value.clone())
    };
    let budget =
        made(&policy.budget).map(|it| generate!(static __RETRO_BUDGET: #retro::Budget = #it;));
    let breaker =
        made(&policy.breaker).map(|it| generate!(static __RETRO_BREAKER: #retro::Breaker = #it;));
    generate!(#budget #breaker)
}

pub fn budget(policy: &Declaration, paths: &Paths) -> Option<TokenStream> {
    Some(lend(policy.budget.as_ref()?, generate!(__RETRO_BUDGET), paths))
}

pub fn breaker(policy: &Declaration, paths: &Paths) -> Option<TokenStream> {
    Some(lend(policy.breaker.as_ref()?, generate!(__RETRO_BREAKER), paths))
}

fn lend(
    Lasting { written, value, kind }: &Lasting,
    name: TokenStream,
    paths: &Paths,
) -> TokenStream {
    match kind {
        LastingKind::Constructor => generate!(&#name),
        LastingKind::Place => borrowed(written),
        LastingKind::Call => {
            let span = generated_at(first_span(value));
            let private = paths.private_at(span);
            quote_spanned!(span=> &#private::lasting(#value).0)
        }
    }
}
