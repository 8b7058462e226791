//! Small operations on token streams.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};

/// Looks through the invisible groups in which `macro_rules!` wraps its fragments.
pub fn flatten(tokens: TokenStream) -> Vec<TokenTree> {
    let mut flat = Vec::new();
    for token in tokens {
        match token {
            TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
                flat.extend(flatten(group.stream()));
            }
            token => flat.push(token),
        }
    }
    flat
}

pub fn regroup(like: &Group, tokens: TokenStream) -> TokenTree {
    let mut group = Group::new(like.delimiter(), tokens);
    group.set_span(like.span());
    group.into()
}

pub fn is_punct(token: Option<&TokenTree>, wanted: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == wanted)
}

pub fn is_word(token: Option<&TokenTree>, wanted: &str) -> bool {
    matches!(token, Some(TokenTree::Ident(ident)) if ident == wanted)
}

pub fn is_block(token: &TokenTree) -> bool {
    let tokens = flatten(token.clone().into());
    matches!(&*tokens, [TokenTree::Group(group)] if group.delimiter() == Delimiter::Brace)
}

/// A span for generated code: errors show at `span`, but its locals and lints are the macro's own.
pub fn generated_at(span: Span) -> Span {
    Span::mixed_site().located_at(span)
}

pub fn first_span(tokens: &TokenStream) -> Span {
    tokens.clone().into_iter().next().map_or_else(Span::call_site, |token| token.span())
}

/// Whether `name` stands anywhere in the tokens, in a format string too.
pub fn mentions(tokens: TokenStream, name: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        TokenTree::Literal(literal) => literal.to_string().contains(&format!("{{{name}")),
        TokenTree::Punct(_) => false,
    })
}

pub fn contains(tokens: TokenStream, punct: char) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => contains(group.stream(), punct),
        token => is_punct(Some(&token), punct),
    })
}

/// Whether the variable stands in the tokens, and not only a field or a function of that name.
pub fn reads(tokens: TokenStream, variable: &Ident) -> bool {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    tokens.iter().enumerate().any(|(at, token)| match token {
        TokenTree::Ident(ident) => {
            let is_call = matches!(tokens.get(at + 1), Some(TokenTree::Group(it)) if it.delimiter() == Delimiter::Parenthesis);
            ident == variable && !is_call && !is_punct(tokens[..at].last(), '.')
        }
        TokenTree::Group(group) => reads(group.stream(), variable),
        _ => false,
    })
}

/// `#[async_trait]` moves `self` into this local before the body runs.
pub const MOVED_SELF: &str = "__self";

pub fn follow_moved_self(tokens: TokenStream) -> TokenStream {
    let mut tokens = tokens.into_iter().peekable();
    let mut renamed = Vec::new();
    while let Some(token) = tokens.next() {
        renamed.push(match token {
            TokenTree::Ident(ident) if ident == "self" && !is_punct(tokens.peek(), ':') => {
                Ident::new(MOVED_SELF, ident.span()).into()
            }
            TokenTree::Group(group) => regroup(&group, follow_moved_self(group.stream())),
            token => token,
        });
    }
    renamed.into_iter().collect()
}

/// Deref coercion then accepts the value, a reference to it, or an `Arc` of it.
pub fn borrowed(expression: &TokenStream) -> TokenStream {
    quote::quote_spanned!(generated_at(first_span(expression))=> &(#expression))
}
