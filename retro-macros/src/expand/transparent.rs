//! `#[derive(Transparent)]`

use proc_macro2::TokenStream;
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Fields, Ident, Path};

use super::Paths;
use crate::errors::refuse;
use crate::tokens::generated_at;

pub fn transparent(item: TokenStream) -> syn::Result<TokenStream> {
    let input: DeriveInput = syn::parse2(item)?;
    let (name, Paths { private, .. }) = (&input.ident, Paths::to(crate_path(&input.attrs)?));
    if !input.generics.params.is_empty() {
        return refuse(
            input.generics,
            "retro finds a transparent error by its type, so that cannot be generic or borrow\n\
             write `#[error(\"{0}\")]` with `#[source]` in place of `#[error(transparent)]`, \
             which needs no derive",
        );
    }
    let arms = arms(&input)?;
    if arms.is_empty() {
        return refuse(
            name,
            "nothing here is `#[error(transparent)]`, and rules already see every `source`\n\
             remove this derive",
        );
    }
    let fields = arms.iter().map(|(pattern, span)| {
        let error = quote_spanned!(*span=> field.__retro_link());
        generate!(#pattern => #private::Some(#private::Field { error: #error, value: field }),)
    });
    let contexts = arms.iter().map(|(pattern, span)| {
        let search = quote_spanned!(*span=> #private::Probe::<_, __Value>::new(#private::Some(field), false, |_| true).links());
        generate!(#pattern => #search.nested(nesting).asking(|holder| holder.downcast_ref()).contexts,)
    });
    Ok(generate! {
        #[automatically_derived]
        impl #private::Transparent for #name {
            fn field(&self) -> ::core::option::Option<#private::Field<'_>> {
                use #private::AsLink as _;
                match self { #(#fields)* _ => #private::None }
            }
        }

        #[automatically_derived]
        impl #private::HasContexts for #name {
            fn contexts<__Value: #private::ContextValue>(
                &self,
                nesting: ::core::primitive::usize,
            ) -> #private::Vec<#private::Link<'_>> {
                match self { #(#contexts)* _ => #private::Vec::new() }
            }
        }

        #private::submit! { #private::Registration::of::<#name>() }
    })
}

/// For each transparent case, a pattern that binds `field`, and the span of that field's type.
fn arms(input: &DeriveInput) -> syn::Result<Vec<(TokenStream, proc_macro2::Span)>> {
    let arm = |path: TokenStream, name: &Ident, fields: &Fields| {
        let (Some(member), Some(field), 1) =
            (fields.members().next(), fields.iter().next(), fields.len())
        else {
            return refuse(name, "`#[error(transparent)]` needs exactly one field, the error");
        };
        Ok((generate!(#path { #member: field }), generated_at(field.ty.span())))
    };
    let is_whole = is_transparent(&input.attrs);
    match &input.data {
        Data::Struct(data) if is_whole => {
            Ok(vec![arm(generate!(Self), &input.ident, &data.fields)?])
        }
        Data::Struct(_) => Ok(Vec::new()),
        Data::Enum(data) => {
            // As in thiserror, the enum's attribute holds for a variant that has none.
            let inherits = |attributes: &[Attribute]| is_whole && !attributes.iter().any(is_error);
            let variants =
                data.variants.iter().filter(|it| is_transparent(&it.attrs) || inherits(&it.attrs));
            variants
                .map(|variant| {
                    let name = &variant.ident;
                    arm(generate!(Self::#name), name, &variant.fields)
                })
                .collect()
        }
        Data::Union(data) => refuse(data.union_token, "a union cannot be transparent; use an enum"),
    }
}

fn is_error(attribute: &Attribute) -> bool {
    attribute.path().is_ident("error")
}

fn is_transparent(attributes: &[Attribute]) -> bool {
    let says_so = |it: &Attribute| it.parse_args::<Ident>().is_ok_and(|word| word == "transparent");
    attributes.iter().any(|attribute| is_error(attribute) && says_so(attribute))
}

fn crate_path(attributes: &[Attribute]) -> syn::Result<Option<TokenStream>> {
    let mut path = None;
    for attribute in attributes.iter().filter(|it| it.path().is_ident("transparent")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("crate") {
                return Err(option.error("the only option is `crate = path`"));
            }
            path = Some(option.value()?.call(Path::parse_mod_style)?.into_token_stream());
            Ok(())
        })?;
    }
    Ok(path)
}
