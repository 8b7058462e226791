//! Arguments: a literal that can be checked now, or an expression left to the compiler.

use std::time::Duration;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::ParseStream;
use syn::{Expr, Lit, UnOp};

use super::duration;
use crate::declaration::{Factor, RateLimit, Value};
use crate::errors::refuse;
use crate::tokens::{is_punct, regroup};

pub fn expression(input: ParseStream) -> syn::Result<TokenStream> {
    spell_durations(input.parse::<Expr>()?.into_token_stream())
}

pub fn duration(expr: Expr) -> syn::Result<Value<Duration>> {
    value(expr, |literal, is_negative| {
        let written = literal.to_token_stream().to_string();
        match literal {
            Lit::Str(quoted) => {
                let unquoted = Some(quoted.value()).filter(|text| duration::parse(text).is_ok());
                Err(format!(
                    "a duration takes no quotes; write `{}`",
                    unquoted.as_deref().unwrap_or("1s")
                ))
            }
            _ if is_negative => Err(format!(
                "a duration cannot be negative; write `{written}`, or `0s` for no wait"
            )),
            Lit::Int(_) | Lit::Float(_) if !duration::has_unit(&written) => {
                let number =
                    written.trim_end_matches(literal.suffix()).trim_end_matches(['_', '.']);
                Err(format!("a duration needs a unit; write `{number}ms` or `{number}s`"))
            }
            Lit::Int(_) | Lit::Float(_) => duration::parse(&written),
            _ => Err("expected a duration, such as `10ms` or `1s`".into()),
        }
    })
}

pub fn above_zero(name: &str, value: Value<Duration>) -> syn::Result<Value<Duration>> {
    if value.literal == Some(Duration::ZERO) {
        let cure = match name {
            "random" => "for no wait, write `constant(0s)`",
            "reset_after" => "every failure would start afresh, and no limit would hold",
            _ => "for no limit, leave it out",
        };
        return refuse(value.tokens, format!("`{name}` must be above zero; {cure}"));
    }
    Ok(value)
}

pub fn time_limit(name: &str, expr: Expr) -> syn::Result<Option<Value<Duration>>> {
    optional_duration(expr)?.map(|limit| above_zero(name, limit)).transpose()
}

pub fn optional_duration(expr: Expr) -> syn::Result<Option<Value<Duration>>> {
    if is_none(&expr) { Ok(None) } else { duration(expr).map(Some) }
}

pub fn count(expr: Expr) -> syn::Result<Value<u64>> {
    if is_none(&expr) {
        return Ok(Value { literal: Some(u64::MAX), tokens: expr.into_token_stream() });
    }
    value(expr, |literal, is_negative| {
        let count = match literal {
            Lit::Int(count) if !is_negative && !has_unit(literal) => count.base10_parse().ok(),
            _ => None,
        };
        count.ok_or_else(|| {
            "a number of retries is a whole number from 0 to `u64::MAX`, such as `3`".into()
        })
    })
}

/// The number of retries that makes this many attempts, as text for a message.
pub fn as_retries(attempts: Option<Expr>) -> String {
    let attempts = attempts.and_then(|attempts| count(attempts).ok()?.literal);
    attempts.map_or("attempts - 1".to_owned(), |attempts| attempts.saturating_sub(1).to_string())
}

pub fn job_limit(name: &str, expr: Expr) -> syn::Result<Value<u64>> {
    match count(expr.clone()) {
        Ok(limit) if limit.literal != Some(0) => Ok(limit),
        _ => refuse(
            expr,
            format!("`{name}` needs a whole number of jobs, 1 or more; to stop a task, pause it"),
        ),
    }
}

pub fn rate_limit(expr: Expr) -> syn::Result<RateLimit> {
    match ungrouped(expr) {
        Expr::Tuple(pair) if pair.elems.len() == 2 => {
            let jobs = job_limit("rate_limit", pair.elems[0].clone())?;
            Ok(RateLimit::Pair(jobs, above_zero("rate_limit", duration(pair.elems[1].clone())?)?))
        }
        expr @ (Expr::Tuple(_) | Expr::Lit(_) | Expr::Binary(_)) => refuse(
            expr,
            "`rate_limit` takes a number of jobs and a span, as in `rate_limit = (100, 1m)`",
        ),
        expr => spell_durations(expr.into_token_stream()).map(RateLimit::Whole),
    }
}

pub fn factor(expr: Expr) -> syn::Result<Value<Factor>> {
    value(expr, |literal, is_negative| {
        let factor = match literal {
            _ if has_unit(literal) => {
                return Err(
                    "the factor comes first, then the first wait: `exponential(2, 10ms)`".into()
                );
            }
            _ if is_negative => None,
            Lit::Int(whole) => whole.base10_parse().ok().filter(|&n| n >= 1).map(Factor::Whole),
            Lit::Float(float) => float
                .base10_parse()
                .ok()
                .filter(|n| (1.0..=f64::MAX).contains(n))
                .map(Factor::Fractional),
            _ => None,
        };
        factor
            .ok_or_else(|| "a factor is a number from 1 to `u64::MAX`, such as `2` or `1.5`".into())
    })
}

pub fn fraction(expr: Expr) -> syn::Result<Value<f64>> {
    value(expr, |literal, is_negative| {
        let fraction = match literal {
            _ if is_negative || has_unit(literal) => None,
            Lit::Int(whole) => whole.base10_parse().ok(),
            Lit::Float(float) => float.base10_parse().ok(),
            _ => None,
        };
        let fraction = fraction.filter(|it| (0.0..=1.0).contains(it));
        fraction.ok_or_else(|| "`jitter_by` takes a fraction from 0 to 1, such as `0.5`; for a duration, write `jitter`".into())
    })
}

fn value<T>(
    expr: Expr,
    read: impl FnOnce(&Lit, bool) -> Result<T, String>,
) -> syn::Result<Value<T>> {
    let tokens = expr.to_token_stream();
    let (operand, is_negative) = match ungrouped(expr) {
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => (ungrouped(*unary.expr), true),
        expr => (expr, false),
    };
    let Expr::Lit(literal) = operand else {
        return Ok(Value { literal: None, tokens: spell_durations(tokens)? });
    };
    let is_negative = is_negative || literal.to_token_stream().to_string().starts_with('-');
    match read(&literal.lit, is_negative) {
        Ok(literal) => Ok(Value { literal: Some(literal), tokens }),
        Err(message) => refuse(tokens, message),
    }
}

pub fn ungrouped(expr: Expr) -> Expr {
    match expr {
        Expr::Group(group) => ungrouped(*group.expr),
        Expr::Paren(paren) => ungrouped(*paren.expr),
        expr => expr,
    }
}

fn is_none(expr: &Expr) -> bool {
    match expr {
        Expr::Group(group) => is_none(&group.expr),
        Expr::Path(path) => path.path.is_ident("None"),
        _ => false,
    }
}

fn has_unit(literal: &Lit) -> bool {
    duration::has_unit(&literal.to_token_stream().to_string())
}

/// Turns every duration literal in an expression into Rust, as in `hint.unwrap_or(1s)`.
pub fn spell_durations(tokens: TokenStream) -> syn::Result<TokenStream> {
    spell(tokens, false)
}

fn spell(tokens: TokenStream, in_macro: bool) -> syn::Result<TokenStream> {
    let mut spelt: Vec<TokenTree> = Vec::new();
    for token in tokens {
        match &token {
            TokenTree::Group(group) => {
                let in_macro = in_macro || is_punct(spelt.last(), '!');
                spelt.push(regroup(group, spell(group.stream(), in_macro)?));
            }
            TokenTree::Literal(literal) if duration::has_unit(&literal.to_string()) => {
                match duration::parse(&literal.to_string()) {
                    Ok(duration) => spelt.extend(duration::to_tokens(duration, literal.span())),
                    // Another macro may have suffixes of its own.
                    Err(_) if in_macro => spelt.push(token),
                    Err(message) => return refuse(literal, message),
                }
            }
            _ => spelt.push(token),
        }
    }
    Ok(spelt.into_iter().collect())
}
