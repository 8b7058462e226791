//! An argument: a duration, a count or a factor, as a literal of the attribute would be.

use std::time::Duration;

use super::error::{Mistake, nearest, quoted};
use crate::backoff::Growth;

const SECOND: u128 = 1_000_000_000;

/// Each unit, its nanoseconds, and the long names that a wrong guess is compared with.
pub(super) const UNITS: [(&str, u128, &[&str]); 7] = [
    ("d", 24 * 3600 * SECOND, &["days"]),
    ("h", 3600 * SECOND, &["hours", "hrs"]),
    ("m", 60 * SECOND, &["minutes", "mins"]),
    ("s", SECOND, &["seconds", "secs"]),
    ("ms", 1_000_000, &["milliseconds", "millis", "msecs"]),
    ("us", 1_000, &["microseconds", "micros", "µs", "μs"]),
    ("ns", 1, &["nanoseconds", "nanos"]),
];

const INTEGER_TYPES: [&str; 12] =
    ["u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128", "isize"];

pub(super) fn duration(text: &str) -> Result<Duration, Mistake<'_>> {
    let mistake = |cause: &str| Mistake::at(text, format!("{} {cause}", quoted(text)));
    let too_long = || mistake("is longer than a duration can be");
    if text.starts_with('-') {
        return Err(mistake("is negative; for no wait, write `0s`"));
    }
    let (mut rest, mut nanos, mut previous_unit) = (text, 0_u128, u128::MAX);
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || matches!(c, '.' | '_'));
        let (unit, after) = split_while(after.trim_start(), |c| c.is_alphabetic() || c == '_');
        let digits = number.replace('_', "");
        let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, "0"));
        let is_number = starts_with_digit(number)
            && starts_with_digit(fraction)
            && !fraction.contains('.')
            && !number.contains("._");
        if is_number && rest == text && unit.is_empty() && after.is_empty() {
            return Err(mistake(&format!("needs a unit; write `{number}ms` or `{number}s`")));
        } else if !is_number || unit.is_empty() {
            return Err(mistake(
                "is not a duration; write digits and a unit, as in `1.5s` or `1h30m`",
            ));
        }
        if rest != text && number.contains('.') {
            return Err(mistake("has a point after its first unit; write `1m30s` or `1.5m`"));
        }
        let unit_nanos = unit_nanos(unit)?;
        if unit_nanos >= previous_unit {
            return Err(Mistake::at(
                unit,
                "each unit stands once, the longest first, as in `1h30m`",
            ));
        }
        let fraction = share(fraction.trim_end_matches('0'), unit_nanos)
            .ok_or_else(|| mistake("is not a whole number of nanoseconds"))?;
        let whole = whole.parse::<u128>().ok().and_then(|whole| whole.checked_mul(unit_nanos));
        nanos = whole.and_then(|whole| whole.checked_add(fraction + nanos)).ok_or_else(too_long)?;
        let seconds = u64::try_from(nanos / SECOND).map_err(|_| too_long())?;
        (rest, previous_unit) = (after.trim_start(), unit_nanos);
        if rest.is_empty() {
            return Ok(Duration::new(seconds, (nanos % SECOND) as u32));
        }
    }
}

fn unit_nanos(written: &str) -> Result<u128, Mistake<'_>> {
    let name = written.replace('_', "");
    if name == "M" {
        return Err(Mistake::at(
            written,
            "`M` could be minutes or months; write `m` for minutes, or `d` for days",
        ));
    }
    let name = name.to_lowercase();
    if let Some((_, nanos, _)) = UNITS.iter().find(|unit| unit.0 == name) {
        return Ok(*nanos);
    }
    let spellings: Vec<&str> = UNITS.iter().flat_map(|unit| unit.2).copied().collect();
    let guess = nearest(&name, &spellings);
    let guess = UNITS.iter().find(|unit| unit.2.contains(&guess)).map_or("s", |unit| unit.0);
    let (written_unit, valid) = (quoted(written), UNITS.map(|unit| unit.0).join("`, `"));
    Err(Mistake::at(
        written,
        format!("unknown unit {written_unit}; did you mean `{guess}`? The units are `{valid}`"),
    ))
}

/// What the digits after a point are worth, if that is whole.
fn share(digits: &str, of: u128) -> Option<u128> {
    let numerator =
        if digits.is_empty() { 0 } else { digits.parse::<u128>().ok()?.checked_mul(of)? };
    let denominator = 10_u128.checked_pow(digits.len().try_into().ok()?)?;
    (numerator % denominator == 0).then_some(numerator / denominator)
}

pub(super) fn count(text: &str) -> Result<u64, Mistake<'_>> {
    let count = if text.eq_ignore_ascii_case("none") { Some(u64::MAX) } else { integer(text) };
    count.ok_or_else(|| {
        Mistake::at(
            text,
            format!("{} is no number of retries; write a whole number, such as `3`", quoted(text)),
        )
    })
}

pub(super) fn fraction(text: &str) -> Result<f64, Mistake<'_>> {
    let fraction = number(text).map(|number| match number {
        Growth::Whole(whole) => whole as f64,
        Growth::Fractional(fraction) => fraction,
    });
    fraction.filter(|it| (0.0..=1.0).contains(it)).ok_or_else(|| {
        Mistake::at(
            text,
            format!("{} is no fraction; write a number from 0 to 1, such as `0.5`", quoted(text)),
        )
    })
}

fn number(text: &str) -> Option<Growth> {
    let number = ["f32", "f64"].iter().find_map(|suffix| text.strip_suffix(suffix)).unwrap_or(text);
    let digits = number.replace('_', "");
    let is_fractional = starts_with_digit(text) && digits.contains(['.', 'e', 'E']);
    let fractional = || digits.parse().ok().filter(|_| is_fractional).map(Growth::Fractional);
    integer(text).or_else(|| integer(number)).map(Growth::Whole).or_else(fractional)
}

pub(super) fn factor(text: &str) -> Result<Growth, Mistake<'_>> {
    let factor = number(text).filter(|number| match number {
        Growth::Whole(whole) => *whole >= 1,
        Growth::Fractional(factor) => (1.0..=f64::MAX).contains(factor),
    });
    factor.ok_or_else(|| {
        let cure = "a number from 1 up comes first, as in `exponential(2, 10ms)`";
        Mistake::at(text, format!("{} is no factor; {cure}", quoted(text)))
    })
}

fn integer(text: &str) -> Option<u64> {
    let number = INTEGER_TYPES.iter().find_map(|suffix| text.strip_suffix(suffix)).unwrap_or(text);
    let prefixed = |(prefix, radix)| Some((number.strip_prefix(prefix)?, radix));
    let (digits, radix) =
        [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find_map(prefixed).unwrap_or((number, 10));
    let is_plain = starts_with_digit(text) && !text.contains('+');
    u64::from_str_radix(&digits.replace('_', ""), radix).ok().filter(|_| is_plain)
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
}

pub(super) fn split_while(text: &str, accept: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !accept(c)).unwrap_or(text.len()))
}
