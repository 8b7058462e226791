//! Collects mistakes, so that independent ones are reported together.

use std::fmt::Display;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};

#[derive(Default)]
pub struct Errors(pub Vec<syn::Error>);

impl Errors {
    pub fn add(&mut self, at: impl ToTokens, message: impl Display) {
        self.0.push(syn::Error::new_spanned(at, message));
    }

    pub fn keep<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub fn refuse<T>(at: impl ToTokens, message: impl Display) -> syn::Result<T> {
    Err(syn::Error::new_spanned(at, message))
}

/// A statement that warns at `span`. A deprecation is the only warning that a macro can cause.
pub fn warning(span: Span, message: &str) -> TokenStream {
    quote_spanned!(span=> {
        #[deprecated(note = #message)]
        const RETRO: () = ();
        let () = RETRO;
    };)
}

/// The message for a name that is none of `valid`.
pub fn unknown(kind: &str, name: &str, valid: &[&str]) -> String {
    let likeness = |candidate: &&&str| (strsim::jaro_winkler(name, candidate) * 1e6) as u32;
    let nearest = valid.iter().rev().max_by_key(likeness).unwrap_or(&"");
    format!("unknown {kind} `{name}`; did you mean `{nearest}`?\nthe {kind}s are {}", list(valid))
}

pub fn list(names: &[&str]) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
