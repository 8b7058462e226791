//! Small operations on token streams.

use proc_macro2::{Delimiter, Group, Ident, Spacing, Span, TokenStream, TokenTree};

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

/// `#[async_trait]` moves `self` into this local before the body runs.
const MOVED_SELF: &str = "__self";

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

/// Tokens as a person would write them.
///
/// The compiler's own spacing changes between its versions. This text must not, because durable
/// jobs store their counts under it.
pub fn text(tokens: TokenStream) -> String {
    let mut text = String::new();
    let (mut glued, mut after_operand, mut open_angles) = (true, false, 0);
    let mut tokens = flatten(tokens).into_iter().peekable();
    while let Some(token) = tokens.next() {
        // Whether it joins what stands before it and after it, and whether it ends an operand.
        let (piece, joins_before, joins_after, is_operand) = match token {
            TokenTree::Ident(ident) => {
                let word = ident.to_string();
                let is_keyword = matches!(&*word, "as" | "else" | "if" | "in" | "let" | "match");
                (if word == MOVED_SELF { "self".into() } else { word }, false, false, !is_keyword)
            }
            TokenTree::Literal(literal) => (literal.to_string(), false, false, true),
            TokenTree::Group(group) => {
                let inner = self::text(group.stream());
                match group.delimiter() {
                    Delimiter::Brace => (format!("{{ {inner} }}"), false, false, true),
                    Delimiter::Bracket => (format!("[{inner}]"), after_operand, false, true),
                    _ => (format!("({inner})"), after_operand, false, true),
                }
            }
            TokenTree::Punct(mut punct) => {
                let mut operator = punct.as_char().to_string();
                while let Some(TokenTree::Punct(next)) = tokens.peek() {
                    let longer = format!("{operator}{}", next.as_char());
                    if punct.spacing() == Spacing::Alone || !OPERATORS.contains(&&*longer) {
                        break;
                    }
                    (operator, punct) = (longer, next.clone());
                    tokens.next();
                }
                let mut closes_angle = false;
                let (joins_before, joins_after) = match &*operator {
                    "." | "::" | ".." | "..=" | "!" => (after_operand, true),
                    "," | ";" | ":" | "?" => (true, false),
                    "&" | "*" | "-" => (false, !after_operand),
                    "'" => (false, true),
                    "<" if ends_in_type_name(&text) => {
                        open_angles += 1;
                        (true, true)
                    }
                    ">" if open_angles > 0 => {
                        open_angles -= 1;
                        closes_angle = true;
                        (true, false)
                    }
                    _ => (false, false),
                };
                let is_operand = closes_angle || operator == "?";
                (operator, joins_before, joins_after, is_operand)
            }
        };
        if !glued && !joins_before {
            text.push(' ');
        }
        text.push_str(&piece);
        (glued, after_operand) = (joins_after, is_operand);
    }
    text
}

/// Whether a `<` here opens generic arguments, rather than compares.
fn ends_in_type_name(text: &str) -> bool {
    let word = text.rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
    text.ends_with("::")
        || (word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase))
}

const OPERATORS: [&str; 11] = ["::", "..", "..=", "==", "!=", "<=", ">=", "&&", "||", "=>", "->"];
