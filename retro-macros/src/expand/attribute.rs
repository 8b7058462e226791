//! `#[retro]`

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;

use super::retry_loop::RetryLoop;
use super::{Expansion, Paths, docs};
use crate::declaration::{Declaration, Macro, Matcher};
use crate::errors::{Errors, warning};
use crate::function::{Function, Output, Site, returned};
use crate::tokens::{follow_moved_self, is_word};
use crate::{impl_block, parse, validate};

pub fn attribute(mut attribute: TokenStream, item: TokenStream) -> Expansion {
    if let Some(keyword) = impl_block::keyword(&item) {
        return on_block(attribute, item, &keyword);
    }
    let mut errors = Errors::default();
    let function = errors.keep(Function::parse(item.clone()));
    let site = function.as_ref().map(Site::find);
    if site.as_ref().is_some_and(|site| site.in_async_trait) {
        attribute = follow_moved_self(attribute);
    }
    let policy = declare(attribute, site.as_ref().is_none_or(|site| site.is_async), &mut errors);
    let (Some(function), Some(site)) = (function, site) else {
        return Expansion { code: item, errors };
    };
    check_fit(&policy, &function, &site, &mut errors);
    let output = errors.keep(Output::of(&function.signature, site.in_returned_future));

    let paths = Paths::of(&policy);
    let code = match output.filter(|_| errors.is_empty() && !policy.incomplete) {
        Some(output) => {
            let name = &function.signature.ident;
            let retried = |site: &Site| {
                site.surround(
                    RetryLoop { policy: &policy, paths: &paths, site, output: &output, name }
                        .expand(),
                )
            };
            let futures = (site.in_returned_future && !site.in_async_trait)
                .then(|| returned::rewrite(&function, |block| retried(&Site::in_future(block))));
            let statements = futures.flatten().unwrap_or_else(|| retried(&site));
            let warning = track_caller_warning(&function, &site);
            function.rebuild(&docs::section(&policy), &quote!(#warning #statements))
        }
        None => stand_in(&function, &policy, &paths),
    };
    Expansion { code, errors }
}

fn on_block(attribute: TokenStream, item: TokenStream, keyword: &TokenTree) -> Expansion {
    let mut errors = Errors::default();
    read_shared(attribute.clone(), &mut errors);
    let code = impl_block::share(&attribute, item.clone()).unwrap_or_else(|| {
        errors.add(
            keyword,
            "no method here is marked, so nothing would be retried\n\
             put `#[retro]` on each method that should have this policy",
        );
        item
    });
    Expansion { code, errors }
}

fn read_shared(tokens: TokenStream, errors: &mut Errors) -> Declaration {
    let shared = parse::policy(tokens, Macro::Attribute, errors);
    validate::rules(&shared, Macro::Attribute, errors);
    shared
}

/// A function's own policy, over that of its `impl` block if it has one.
fn declare(attribute: TokenStream, is_async: bool, errors: &mut Errors) -> Declaration {
    let (shared, own) = impl_block::split_mark(attribute);
    let mut policy = parse::policy(own.clone(), Macro::Attribute, errors);
    let mut shared_rules = Vec::new();
    if let Some(shared) = shared {
        // The block has reported these.
        let mut reported = Errors::default();
        let mut shared = read_shared(shared, &mut reported);
        if !is_async {
            shared.stop_dropping_attempts();
        }
        policy.incomplete |= !reported.is_empty();
        shared_rules = policy.inherit_options(shared);
    }
    validate::rules(&policy, Macro::Attribute, errors);
    let is_hidden = |shared: &Matcher| {
        let mut own = policy.rules.iter().flat_map(|rule| &rule.matchers);
        own.any(|own| validate::hides(own, shared, Macro::Attribute))
    };
    shared_rules.retain(|shared| !shared.matchers.iter().all(is_hidden));
    policy.rules.extend(shared_rules);
    validate::whole(&policy, Macro::Attribute, &own, errors);
    policy
}

fn check_fit(policy: &Declaration, function: &Function, site: &Site, errors: &mut Errors) {
    if let Some(constness) = &function.signature.constness {
        errors.add(constness, "a `const fn` cannot wait between attempts; remove `const`");
    }
    if !site.is_async {
        validate::blocking(policy, errors);
    } else if policy.hedge.is_some() {
        for exclusive in function.exclusive_borrows() {
            errors.add(
                exclusive,
                "`hedge` runs two copies of the body at once, and they cannot share a `&mut`\n\
                 take `&` instead, with a lock or a pool inside, or write `hedge = None`",
            );
        }
    }
    if let Some(cancel) = policy.option("cancel").filter(|_| !cfg!(feature = "tokio")) {
        errors.add(cancel, "`cancel` needs retro's `tokio` feature, though not a runtime");
    }
}

/// A blocking body runs in a closure, and stable Rust cannot give one that attribute.
fn track_caller_warning(function: &Function, site: &Site) -> Option<TokenStream> {
    let name = |attribute| match attribute {
        TokenTree::Group(attribute) => attribute.stream().into_iter().next(),
        _ => None,
    };
    let mut names = function.attributes.clone().into_iter().filter_map(name);
    let name = names.find(|name| !site.is_async && is_word(Some(name), "track_caller"))?;
    let message = "`#[track_caller]` does not reach a retried body; put it on a wrapper, \
        which passes `Location::caller()` to this function";
    Some(warning(name.span(), message))
}

/// The function as written, with the `attempt` variable that its body may use.
fn stand_in(
    function: &Function,
    policy: &Declaration,
    Paths { private, .. }: &Paths,
) -> TokenStream {
    let attempt = policy.attempt.iter().chain(&policy.shared_attempt).map(|name| {
        generate! {
            let #name = #private::first_attempt();
            let _ = &#name;
        }
    });
    let body = function.body.stream();
    function.rebuild(&TokenStream::new(), &quote!(#(#attempt)* #body))
}
