//! The attribute on an `impl` block, which only copies its tokens into each method's mark.
//!
//! Each mark then expands as on any function. So the block needs no parsing, and other attributes,
//! such as `#[async_trait]`, may expand before it or after it.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::quote;

use crate::tokens::{flatten, is_punct, is_word, regroup};

/// A mark's tokens begin with `SHARED(the block's tokens)`.
const SHARED: &str = "__shared";

/// The `impl` keyword, if the item is such a block.
pub fn keyword(item: &TokenStream) -> Option<TokenTree> {
    let is_word = |token: &TokenTree| matches!(token, TokenTree::Ident(word) if word != "unsafe");
    flatten(item.clone()).into_iter().find(is_word).filter(|word| word.to_string() == "impl")
}

/// The block with `policy` in each mark, or `None` if it has no mark.
pub fn share(policy: &TokenStream, item: TokenStream) -> Option<TokenStream> {
    let mut tokens: Vec<TokenTree> = item.into_iter().collect();
    let TokenTree::Group(last) = tokens.pop()? else { return None };
    let inside = match last.delimiter() {
        Delimiter::None => share(policy, last.stream())?,
        _ => {
            let mut sharing = Sharing { policy, marks: 0 };
            Some(sharing.in_items(last.stream())).filter(|_| sharing.marks > 0)?
        }
    };
    tokens.push(regroup(&last, inside));
    Some(tokens.into_iter().collect())
}

/// Splits a mark's tokens into its block's, if it has any, and its own.
pub fn split_mark(attribute: TokenStream) -> (Option<TokenStream>, TokenStream) {
    let mut tokens = attribute.clone().into_iter();
    match (tokens.next(), tokens.next()) {
        (first, Some(TokenTree::Group(shared))) if is_word(first.as_ref(), SHARED) => {
            (Some(shared.stream()), tokens.collect())
        }
        _ => (None, attribute),
    }
}

struct Sharing<'a> {
    policy: &'a TokenStream,
    marks: usize,
}

impl Sharing<'_> {
    fn in_items(&mut self, items: TokenStream) -> TokenStream {
        let mut tokens: Vec<TokenTree> = Vec::new();
        for token in items {
            tokens.push(match &token {
                TokenTree::Group(group) if is_punct(tokens.last(), '#') => {
                    regroup(group, self.in_attribute(flatten_fragment(group.stream())))
                }
                TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
                    regroup(group, self.in_items(group.stream()))
                }
                _ => token,
            });
        }
        tokens.into_iter().collect()
    }

    fn in_attribute(&mut self, tokens: Vec<TokenTree>) -> TokenStream {
        let (path, arguments) = match &*tokens {
            [path @ .., TokenTree::Group(arguments)] => (path, Some(arguments)),
            path => (path, None),
        };
        let own = arguments.map(Group::stream).unwrap_or_default();
        let arguments = if is_word(path.last(), "retro") {
            self.marks += 1;
            let (name, policy) = (Ident::new(SHARED, Span::call_site()), self.policy);
            quote!(#name(#policy) #own)
        } else if is_word(path.last(), "cfg_attr") {
            let own: Vec<TokenTree> = own.into_iter().collect();
            let mut parts = own.split(|token| is_punct(Some(token), ','));
            let condition = parts.next().unwrap_or_default();
            let attributes = parts
                .map(|part| self.in_attribute(flatten_fragment(part.iter().cloned().collect())));
            quote!(#(#condition)* #(, #attributes)*)
        } else {
            return tokens.into_iter().collect();
        };
        // The mark's own span, so that its errors point at it and not at the block's attribute.
        let mut arguments = Group::new(Delimiter::Parenthesis, arguments);
        arguments.set_span(tokens.last().map_or_else(Span::call_site, TokenTree::span));
        quote!(#(#path)* #arguments)
    }
}

/// Opens a `$meta` fragment, and leaves any fragment inside it whole.
fn flatten_fragment(attribute: TokenStream) -> Vec<TokenTree> {
    let tokens: Vec<TokenTree> = attribute.into_iter().collect();
    match tokens.split_first() {
        Some((first, rest)) => [flatten(first.clone().into()), rest.to_vec()].concat(),
        None => tokens,
    }
}
