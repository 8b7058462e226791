//! What cannot be tested from outside a proc-macro crate: arbitrary tokens, and generated text.

mod same_syntax;

use std::time::Duration;

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};

use crate::expand;
use crate::parse::duration;

const ATTRIBUTES: [&str; 7] = [
    "on = ErrNoRows => constant(1s).max_retries(3), on = BadConn => exponential(2, \
     10ms).cap(1s), max_duration = 5s",
    "on = Db::Busy { wait, code: CODE | 1..=5, .. } if *wait < 2s => \
     fibonacci(1.5s).after(*wait).max_after(1h30m), max_retries = self.limit",
    "on = Ok(Some(r @ [_, ..])) if r.len() == 503 => random(1s).jitter(5ms), on = e: io::Error \
     if f::<A, B>(e) => stop, timeout = 2s => Db::Slow",
    "caller = &c, cancel = token => Db::Stopped, budget = &B, attempt = a, on_retry = async \
     |r| log(r).await, on_give_up = |e| Err(e), crate = ::r",
    "name = \"a.b\", on = Gone => reject, on = Busy => requeue, on = _ => \
     standard().full_jitter(), max_retries = 8, timeout = 30s, soft_timeout = 25s",
    "error = Db<'a>, on = &A | \"b\" => { self.backoff.clone() }.equal_jitter(), on = _ => \
     custom(|| vec![1s, 2d]), max_duration = None",
    "on = any(A, e: Http if e.status > 499, Ok(None), any(B)) => standard(), progress = *offset, \
     reset_after = 1h",
];

const ITEMS: [&str; 5] = [
    "impl<T> A for B<T> { #[retro] fn f() -> R {} #[cfg_attr(x, r::retro(on = _ => stop))] fn g() {} }",
    "async fn f(#[state] http: &Client, url: String) -> Result<u16, Hook> { #![allow(unused)] \
     http.get(url).await }",
    "/** Doc */ pub(crate) fn f<'a, T>(&mut self, (a, _): (T, u8)) -> Result<impl Display, \
     E<'a>> where T: Copy { Ok(1) }",
    "fn f<'async_trait>(&self) -> Pin<Box<dyn Future<Output = R> + 'async_trait>> { \
     Box::pin(async move { let __ret: R = { 1 }; __ret }) }",
    "fn f() -> R { let body = async { if false { let __tracing_attr_fake_return: R = loop {}; \
     } { 1 } }; block_on(body) }",
];

const ODD_TOKENS: &str = r#"0 0s -1s 1e3s 1e999 0x1d 0b1s 1. 1.0 1_ 1__s 1µs
    1s1s 1h1 0.0000000001s
    1u8 1f64 99999999999999999999999999999999999999999d
    "1s" b"x" c"x" 'c' b'c' r"x"s 'a r#fn r#Busy Ünï _
        self Self Ok Err None true box mut ref const if let
        .. ..= => = , ; # $ ? ! @ | :: < > () [] {}"#;

fn trees(source: &str) -> Vec<TokenTree> {
    source.parse::<TokenStream>().unwrap().into_iter().collect()
}

fn mutate(tokens: &mut Vec<TokenTree>, spare: &[TokenTree], rng: &mut Rng) {
    let replacement = spare[rng.random_range(0..spare.len())].clone();
    if tokens.is_empty() {
        return tokens.push(replacement);
    }
    let (at, other) = (rng.random_range(0..tokens.len()), rng.random_range(0..tokens.len()));
    match (tokens[at].clone(), rng.random_range(0..12)) {
        (TokenTree::Group(group), 0..8) => {
            let mut inner = group.stream().into_iter().collect();
            mutate(&mut inner, spare, rng);
            tokens[at] = crate::tokens::regroup(&group, inner.into_iter().collect());
        }
        (_, 0..3) => drop(tokens.remove(at)),
        (_, 3..6) => tokens[at] = replacement,
        (_, 6..9) => tokens.insert(at, replacement),
        (_, 9) => tokens.swap(at, other),
        (_, 10) => tokens.truncate(at),
        (token, _) => {
            let mut fragment = Group::new(Delimiter::None, token.clone().into());
            fragment.set_span(token.span());
            tokens[at] = fragment.into();
        }
    }
}

#[test]
fn mutated_input_never_panics_and_every_refusal_has_a_span() {
    let (attributes, items) = (ATTRIBUTES.map(trees), ITEMS.map(trees));
    let spare = [attributes.concat(), trees(ODD_TOKENS), trees(ODD_TOKENS)].concat();
    let mut rng = Rng::seed_from_u64(3);
    let (mut accepted, mut refused) = (0, 0);
    for case in 0..24_000 {
        let mut attribute = attributes[rng.random_range(0..attributes.len())].clone();
        let mut item = items[rng.random_range(0..items.len())].clone();
        (0..rng.random_range(1..3)).for_each(|_| mutate(&mut attribute, &spare, &mut rng));
        if case % 4 == 0 {
            mutate(&mut item, &spare, &mut rng);
        }
        // With no tokens, the only place to point is the macro's name.
        let has_tokens = !attribute.is_empty() && item.len() > 1;
        let (attribute, item) = (TokenStream::from_iter(attribute), TokenStream::from_iter(item));
        let expansion = match rng.random_range(0..5) {
            0 => expand::caller(attribute.clone()),
            1 => expand::task(attribute.clone(), item.clone()),
            _ => expand::attribute(attribute.clone(), item.clone()),
        };
        *(if expansion.errors.is_empty() { &mut accepted } else { &mut refused }) += 1;
        for error in expansion.errors.0.into_iter().flatten().filter(|_| has_tokens) {
            assert!(
                !error.span().byte_range().is_empty(),
                "no span for `{error}` in `{attribute}` on `{item}`"
            );
        }
    }
    assert!(refused > 10_000, "{refused} refused");
    assert!(accepted > 100, "{accepted} accepted");
}

#[test]
fn any_duration_survives_being_written_as_a_literal() {
    const UNITS: [(&str, u128); 7] = [
        ("d", 86_400_000_000_000),
        ("h", 3_600_000_000_000),
        ("m", 60_000_000_000),
        ("s", 1_000_000_000),
        ("ms", 1_000_000),
        ("us", 1_000),
        ("ns", 1),
    ];
    let mut rng = Rng::seed_from_u64(4);
    for _ in 0..5_000 {
        let expected = Duration::new(
            rng.random::<u64>() >> rng.random_range(0..64),
            rng.random_range(0..1_000_000_000),
        );
        let (mut compound, mut rest) = (String::new(), expected.as_nanos());
        for (unit, size) in UNITS.into_iter().filter(|unit| unit.1 == 1 || rng.random()) {
            compound += &format!("{}{unit}", rest / size);
            rest %= size;
        }
        let decimal = format!("{}_.{:09}s", expected.as_secs(), expected.subsec_nanos());
        for literal in [compound, decimal] {
            assert!(duration::has_unit(&literal), "{literal}");
            assert_eq!(duration::parse(&literal), Ok(expected), "{literal}");
        }
    }
    assert_eq!(duration::parse("18446744073709551615.999999999s"), Ok(Duration::MAX));
    for refused in ["18446744073709551616s", "1.5ns", "1s1h", "1s1s", "1h30", "1e3s", "1S"] {
        assert!(duration::parse(refused).is_err(), "{refused}");
    }
}

fn docs(attribute: &str) -> String {
    let expansion = expand::attribute(
        attribute.parse().unwrap(),
        quote!(
            fn f() -> Result<(), E> {}
        ),
    );
    let function: syn::ItemFn = syn::parse2(expansion.into_tokens()).unwrap();
    let value = &function.attrs[0].meta.require_name_value().unwrap().value;
    syn::parse2::<syn::LitStr>(value.to_token_stream()).unwrap().value()
}

#[test]
fn the_rustdoc_lists_the_policy_and_says_when_a_rule_has_no_limit() {
    assert_eq!(
        docs(ATTRIBUTES[0]),
        "\n\n # Retry policy\n\n \
         - On `ErrNoRows`: `constant(1s).max_retries(3)`.\n \
         - On `BadConn`: `exponential(2, 10ms).cap(1s)`.\n \
         - Gives up within `5s`, unless an attempt is running."
    );
    let afresh = docs("on = _ => standard(), max_duration = 1m, reset_after = 10s");
    assert!(afresh.contains("Gives up within `1m` of the last fresh start"), "{afresh}");
    assert!(docs("on = _ => standard()").ends_with("`standard()`, with **no limit**."));
    assert!(docs("on = \"`\" => stop").ends_with("On `` \"`\" ``: `stop`."));
}

#[test]
fn a_marked_method_lists_its_own_rules_then_what_is_left_of_its_blocks() {
    let block = "__shared(on = A => stop, on = B => constant(1s), max_retries = 9, timeout = 1s)";
    assert_eq!(
        docs(&format!("{block} on = A => linear(1s), max_retries = 2, timeout = None")),
        "\n\n # Retry policy\n\n \
         - On `A`: `linear(1s)`.\n \
         - On `B`: `constant(1s)`.\n \
         - At most `2` retries in all."
    );
}

/// Stored jobs keep their counts under these texts, so changing one is a change of format.
#[test]
fn a_matchers_text_is_stable() {
    let texts = [
        "Hook::RateLimited { wait }",
        "A | B(1..=5, _)",
        "e: Sdk<Get<'a>> if e.is::<T>() || MAX < e.code",
        "e: io::Error if !f(&e.x, -1) && e.y()?[0] >= *n",
    ];
    for text in texts {
        assert_eq!(crate::text::text(text.parse().unwrap()), text);
        assert_eq!(crate::text::text(text.replace(' ', "\n  ").parse().unwrap()), text);
    }
}
