//! The left side of a rule: `PATTERN [: Type] [if GUARD] =>`.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::parse::ParseStream;
use syn::{Pat, Token, Type};

use super::{RULE_EXAMPLE, pattern, read_since, value};
use crate::declaration::{Matcher, Subject};
use crate::errors::refuse;
use crate::text::text;
use crate::tokens::mentions;

pub fn parse(input: ParseStream) -> syn::Result<Matcher> {
    let start = input.cursor();
    let mut pattern = Pat::parse_multi_with_leading_vert(input).map_err(|error| {
        syn::Error::new(
            error.span(),
            format!("expected a pattern for the error, as in `{RULE_EXAMPLE}`"),
        )
    })?;
    let given_type = input.parse::<Option<Token![:]>>()?.map(|_| input.parse()).transpose()?;
    let guard =
        input.parse::<Option<Token![if]>>()?.map(|_| value::expression(input)).transpose()?;
    let written = read_since(start, input);
    if input.parse::<Token![=>]>().is_err() {
        return refuse(
            written,
            format!("expected `=>` and an action after this matcher, as in `{RULE_EXAMPLE}`"),
        );
    }

    let subject = match (pattern::subject(&pattern)?, given_type) {
        (Subject::Success, Some(given)) => {
            return refuse(given, "an `Ok` rule takes no type; write `Ok(value) if ..`");
        }
        (_, Some(given)) => Subject::Inside(Some(Box::new(sought_type(given)))),
        (subject, None) => subject,
    };
    let type_text = match &subject {
        Subject::Inside(Some(sought)) => Some(text(sought.to_token_stream())),
        _ => pattern::enum_text(&pattern),
    };
    let names = pattern::rewrite(&mut pattern)?;
    Ok(Matcher {
        subject,
        type_text,
        witness: pattern::witness(&pattern),
        pattern,
        has_bare_constant: names.has_bare_constant,
        bindings: names.bindings,
        guard,
        label: text(written.clone()),
        written,
    })
}

/// Bindings are references, so `e: &T` means what `e: T` does. Taken at its word it would look
/// for a reference in the chain, and silently find none.
fn sought_type(given: Type) -> Type {
    let is_sized = |pointee: &Type| match pointee {
        Type::Path(path) => !path.path.is_ident("str"),
        _ => false,
    };
    match given {
        Type::Reference(reference) if is_sized(&reference.elem) => *reference.elem,
        given => given,
    }
}

/// A lower-case name that nothing reads is more likely a mistyped variant than a catch-all.
pub fn check_binding_is_meant(matcher: &Matcher, action: &TokenStream) -> syn::Result<()> {
    let (Subject::Returned { irrefutable: true }, [binding]) =
        (&matcher.subject, &*matcher.bindings)
    else {
        return Ok(());
    };
    let name = binding.to_string();
    let is_read = matcher.guard.iter().chain([action]).any(|code| mentions(code.clone(), &name));
    if is_read || name.starts_with('_') {
        return Ok(());
    }
    refuse(
        binding,
        format!(
            "`{name}` is a new variable, so this rule would match every error\n\
             write the variant's name, which starts with a capital, or `_` for every error"
        ),
    )
}
