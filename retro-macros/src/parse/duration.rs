//! Duration literals: `500ns`, `1.5s`, `1h30m`, `1_000ms`. To Rust they are numbers with a suffix.

use std::time::Duration;

use proc_macro2::{Literal, Span, TokenStream};
use quote::quote_spanned;
use syn::Lit;

use crate::errors::list;
use crate::tokens::generated_at;

const SECOND: u128 = 1_000_000_000;

/// Each unit, its nanoseconds, and the long names that a wrong guess is compared with.
const UNITS: [(&str, u128, &[&str]); 7] = [
    ("d", 24 * 3600 * SECOND, &["days"]),
    ("h", 3600 * SECOND, &["hours", "hrs"]),
    ("m", 60 * SECOND, &["minutes", "mins"]),
    ("s", SECOND, &["seconds", "secs"]),
    ("ms", 1_000_000, &["milliseconds", "millis", "msecs"]),
    ("us", 1_000, &["microseconds", "micros", "µs", "μs"]),
    ("ns", 1, &["nanoseconds", "nanos"]),
];

const NUMBER_TYPES: [&str; 17] = [
    "", "u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128", "isize",
    "f16", "f32", "f64", "f128",
];

/// Whether a literal is a number with a suffix that Rust has no meaning for.
pub fn has_unit(literal: &str) -> bool {
    literal.starts_with(|first: char| first.is_ascii_digit())
        && literal.parse().is_ok_and(|token| !NUMBER_TYPES.contains(&Lit::new(token).suffix()))
}

pub fn parse(literal: &str) -> Result<Duration, String> {
    let text = literal.replace('_', "");
    let too_long = || {
        format!(
            "`{literal}` is longer than a `Duration` can be; write `Duration::MAX` for the longest"
        )
    };
    let (mut rest, mut nanos, mut previous_unit) = (&*text, 0_u128, u128::MAX);
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, after) = split_while(after, |c| !c.is_ascii_digit());
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.is_empty() || unit.is_empty() || unit == "e" || fraction.contains('.') {
            return Err(format!(
                "`{literal}` is not a duration; write digits and a unit, as in `1.5s` or `1h30m`"
            ));
        }
        let unit = unit_nanos(unit)?;
        if unit >= previous_unit {
            return Err("each unit stands once, the longest first, as in `1h30m`".into());
        }
        let fraction = fraction_nanos(fraction, unit).ok_or_else(|| {
            format!("`{literal}` is not a whole number of nanoseconds; the shortest step is `1ns`")
        })?;
        nanos = (whole.parse::<u128>().ok())
            .and_then(|whole| whole.checked_mul(unit)?.checked_add(fraction)?.checked_add(nanos))
            .ok_or_else(too_long)?;
        (rest, previous_unit) = (after, unit);
        if rest.is_empty() {
            let seconds = u64::try_from(nanos / SECOND).map_err(|_| too_long())?;
            return Ok(Duration::new(seconds, (nanos % SECOND) as u32));
        }
    }
}

fn split_while(text: &str, accept: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !accept(c)).unwrap_or(text.len()))
}

fn unit_nanos(name: &str) -> Result<u128, String> {
    if let Some((_, nanos, _)) = UNITS.iter().find(|unit| unit.0 == name) {
        return Ok(*nanos);
    }
    let guess = name.to_lowercase();
    let likeness = |name: &&str| (strsim::jaro_winkler(&guess, name) * 1e6) as u32;
    let nearest =
        UNITS.iter().max_by_key(|(short, _, long)| long.iter().chain([short]).map(likeness).max());
    let (nearest, valid) = (nearest.map_or("s", |unit| unit.0), list(&UNITS.map(|unit| unit.0)));
    Err(format!("unknown unit `{name}`; did you mean `{nearest}`?\nthe units are {valid}"))
}

/// `None` if the digits after the point do not come to whole nanoseconds.
fn fraction_nanos(digits: &str, unit: u128) -> Option<u128> {
    let digits = digits.trim_end_matches('0');
    if digits.is_empty() {
        return Some(0);
    }
    let scale = 10_u128.checked_pow(digits.len().try_into().ok()?)?;
    let scaled = digits.parse::<u128>().ok()?.checked_mul(unit)?;
    (scaled % scale == 0).then_some(scaled / scale)
}

pub fn to_tokens(duration: Duration, span: Span) -> TokenStream {
    let seconds = Literal::u64_suffixed(duration.as_secs());
    let nanos = Literal::u32_suffixed(duration.subsec_nanos());
    quote_spanned!(generated_at(span)=> ::core::time::Duration::new(#seconds, #nanos))
}
