//! `#[retro]`

use proc_macro2::TokenStream;
use quote::quote;

use super::retry_loop::RetryLoop;
use super::{Expansion, Paths, docs};
use crate::declaration::{Declaration, Macro};
use crate::errors::Errors;
use crate::function::{Function, Output, Site};
use crate::tokens::follow_moved_self;
use crate::{parse, validate};

pub fn attribute(mut attribute: TokenStream, item: TokenStream) -> Expansion {
    let mut errors = Errors::default();
    let function = errors.keep(Function::parse(item.clone()));
    let site = function.as_ref().map(Site::find);
    if site.as_ref().is_some_and(|site| site.in_async_trait) {
        attribute = follow_moved_self(attribute);
    }
    let policy = parse::policy(attribute, Macro::Attribute, &mut errors);
    validate::policy(&policy, Macro::Attribute, &mut errors);
    let (Some(function), Some(site)) = (function, site) else {
        return Expansion { code: item, errors };
    };
    check_fit(&policy, &function, &site, &mut errors);
    let output = errors.keep(Output::of(&function.signature, site.in_returned_future));

    let paths = Paths::of(&policy);
    let code = match output.filter(|_| errors.is_empty()) {
        Some(output) => {
            let name = &function.signature.ident;
            let retry_loop =
                RetryLoop { policy: &policy, paths: &paths, site: &site, output: &output, name };
            function.rebuild(&docs::section(&policy), &site.surround(retry_loop.expand()))
        }
        None => stand_in(&function, &policy, &paths),
    };
    Expansion { code, errors }
}

fn check_fit(policy: &Declaration, function: &Function, site: &Site, errors: &mut Errors) {
    if let Some(constness) = &function.signature.constness {
        errors.add(constness, "a `const fn` cannot wait between attempts; remove `const`");
    }
    if !site.is_async {
        validate::blocking(policy, errors);
    }
    if !cfg!(feature = "tokio") {
        if site.is_async {
            errors.add(
                &function.signature.ident,
                "retrying async code needs retro's `tokio` feature",
            );
        } else if let Some(cancel) = policy.option("cancel") {
            errors.add(cancel, "`cancel` needs retro's `tokio` feature, though not a runtime");
        }
    }
}

/// The function as written, with the `attempt` variable that its body may use.
fn stand_in(
    function: &Function,
    policy: &Declaration,
    Paths { private, .. }: &Paths,
) -> TokenStream {
    let attempt = policy.attempt.as_ref().map(|name| {
        generate! {
            let #name = #private::first_attempt();
            let _ = &#name;
        }
    });
    let body = function.body.stream();
    function.rebuild(&TokenStream::new(), &quote!(#attempt #body))
}
