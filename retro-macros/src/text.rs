//! Tokens as a person would write them.
//!
//! The compiler's own spacing changes between its versions. This text must not, because durable
//! jobs store their counts under it.

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};

use crate::tokens::{MOVED_SELF, flatten};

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
