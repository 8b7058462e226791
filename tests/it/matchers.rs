//! Each kind of matcher, against error types of every kind.

use std::rc::Rc;

use retro::retro;
use retro_tests::script::DbError::{self, *};
use retro_tests::script::secs;

/// Whether the matcher retries the error, which blocking and async functions must agree on.
macro_rules! retries {
    ($error_type:ty, $error:expr, $($matcher:tt)*) => {{
        #[retro::retro(on = $($matcher)* => constant(0s).max_retries(1))]
        fn blocking(attempts: &mut u32) -> Result<(), $error_type> {
            *attempts += 1;
            Err($error)
        }
        #[retro::retro(on = $($matcher)* => constant(0s).max_retries(1))]
        async fn asynchronous(attempts: &mut u32) -> Result<(), $error_type> {
            *attempts += 1;
            Err($error)
        }
        let (mut first, mut second) = (0, 0);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        assert!(blocking(&mut first).is_err());
        assert!(runtime.block_on(asynchronous(&mut second)).is_err());
        assert_eq!(first, second);
        first == 2
    }};
}
pub(crate) use retries;

#[test]
fn a_name_matches_a_variant_of_any_shape() {
    assert!(retries!(DbError, BadConn, BadConn));
    assert!(!retries!(DbError, Corrupt, BadConn));
    assert!(retries!(DbError, Busy { wait: secs(1) }, Busy));
    assert!(retries!(DbError, Busy { wait: secs(1) }, DbError::Busy));
    assert!(retries!(DbError, Slow(retro::TimedOut), BadConn | Slow));
    assert!(!retries!(DbError, Corrupt, |BadConn| Slow | Busy));
}

#[test]
fn guards_see_bindings_as_references() {
    assert!(retries!(DbError, Busy { wait: secs(1) }, Busy { wait } if *wait < 2s));
    assert!(!retries!(DbError, Busy { wait: secs(3) }, Busy { wait } if *wait < 2s));
    assert!(retries!(DbError, BadConn, e if *e == BadConn));
    assert!(retries!(DbError, BadConn, e @ (BadConn | Corrupt) if e.to_string().contains("bad")));
    assert!(!retries!(DbError, BadConn, _ if false));
}

#[test]
fn literals_ranges_and_tuples_match_the_returned_error() {
    assert!(retries!(u16, 503, 500..=599));
    assert!(!retries!(u16, 404, 429 | 500..=599));
    assert!(retries!(u16, 429, code @ 400.. if *code != 404));
    assert!(retries!(&'static str, "busy", "locked" | "busy"));
    assert!(retries!((u8, DbError), (1, BadConn), (1, BadConn)));
    assert!(!retries!((u8, DbError), (1, Corrupt), (_, BadConn)));
}

#[test]
fn a_name_in_capitals_is_a_constant_or_a_unit_variant() {
    const BUSY: u16 = 503;
    #[allow(clippy::upper_case_acronyms)]
    enum Wire<T> {
        EOF,
        Code(T),
        Nested(Option<u16>),
    }
    use Wire::*;
    assert!(retries!(u16, 503, BUSY));
    assert!(!retries!(u16, 500, BUSY));
    assert!(retries!(u16, u16::MAX, u16::MAX | 0));
    assert!(retries!(Wire<u16>, EOF, EOF));
    assert!(retries!(Wire<u16>, Code(503), EOF | Code(BUSY)));
    assert!(!retries!(Wire<u16>, Code(500), Code(BUSY)));
    assert!(!retries!(Wire<u16>, Nested(Some(1)), Nested(None | Some(BUSY))));
}

#[test]
#[expect(non_upper_case_globals)]
fn a_reference_names_a_constant_that_is_not_in_capitals() {
    #[derive(PartialEq)]
    struct Limits(u8);
    impl Limits {
        const Default: Self = Self(1);
    }
    assert!(retries!(Limits, Limits(1), &Limits::Default));
    assert!(!retries!(Limits, Limits(2), &Limits::Default));
}

#[test]
fn an_error_need_implement_nothing() {
    enum Bare {
        Shared(Rc<u8>),
        Other,
    }
    assert!(retries!(Bare, Bare::Shared(Rc::new(1)), Bare::Shared(n) if **n == 1));
    assert!(!retries!(Bare, Bare::Other, Bare::Shared));
    assert!(retries!(Box<Bare>, Box::new(Bare::Other), Bare::Other));
    assert!(retries!(Bare, Bare::Other, e: Bare if matches!(e, Bare::Other)));
}

#[test]
fn a_generic_enums_arguments_are_inferred() {
    #[derive(Debug, thiserror::Error)]
    #[error("sdk")]
    enum Sdk<E> {
        Service(E),
        Dispatch,
    }
    assert!(retries!(Sdk<String>, Sdk::Service("slow down".into()),
            Sdk::Service(text) if text.starts_with("slow")));
    assert!(retries!(Sdk<String>, Sdk::Dispatch, Sdk::Dispatch));
}

#[test]
fn an_error_may_borrow() {
    #[derive(Debug, thiserror::Error)]
    enum Parse<'a> {
        #[error("at {0}")]
        At(&'a str),
        #[error("io")]
        Io(#[source] std::io::Error),
    }
    #[retro(
        on = Parse::At(rest) if rest.is_empty() => stop,
        on = Parse::At => linear(0s),
        on = std::io::ErrorKind::TimedOut => linear(0s),
        max_retries = 9,
    )]
    fn parse<'a>(text: &'a str, at: &mut usize) -> Result<(), Parse<'a>> {
        *at += 1;
        Err(if *at == 1 {
            Parse::Io(std::io::ErrorKind::TimedOut.into())
        } else {
            Parse::At(&text[*at..])
        })
    }
    type Hidden<'a> = Result<(), Parse<'a>>;
    #[retro(on = e if matches!(e, Parse::At(_)) => linear(0s).max_retries(1))]
    fn hidden<'a>(text: &'a str, attempts: &mut usize) -> Hidden<'a> {
        *attempts += 1;
        Err(Parse::At(text))
    }
    #[retro(on = BadConn => linear(0s).max_retries(1))]
    fn lent<'a>(error: &'a DbError, attempts: &mut usize) -> Result<(), &'a DbError> {
        *attempts += 1;
        Err(error)
    }
    let (text, mut counts) = (String::from("abc"), [0; 3]);
    parse(&text, &mut counts[0]).unwrap_err();
    hidden(&text, &mut counts[1]).unwrap_err();
    lent(&BadConn, &mut counts[2]).unwrap_err();
    assert_eq!(counts, [3, 2, 2]);
}

#[test]
fn a_guard_may_use_and_change_self() {
    struct Pool {
        spare: u32,
    }
    impl Pool {
        fn take_spare(&mut self) -> bool {
            self.spare.checked_sub(1).map(|left| self.spare = left).is_some()
        }

        #[retro(on = BadConn if self.take_spare() => constant(0s).max_retries(limit))]
        fn run(&mut self, limit: u32) -> Result<(), DbError> {
            Err(BadConn)
        }
    }
    let mut pool = Pool { spare: 5 };
    assert_eq!((pool.run(1), pool.spare), (Err(BadConn), 3));
    assert_eq!((pool.run(9), pool.spare), (Err(BadConn), 0));
}

#[test]
fn ok_rules_retry_a_success_and_return_the_last_one() {
    #[retro(
        on = _ => constant(0s).max_retries(1),
        on = Ok(Some(0)) => stop,
        on = Ok(None) => constant(0s).max_retries(2),
        on = Ok(Some(n)) if n % 2 == 0 => constant(0s).max_retries(1),
    )]
    fn next(results: &mut Vec<Result<Option<u8>, ()>>) -> Result<Option<u8>, ()> {
        results.remove(0)
    }
    assert_eq!(next(&mut vec![Ok(None), Err(()), Ok(Some(2)), Ok(Some(3))]), Ok(Some(3)));
    assert_eq!(next(&mut vec![Ok(None); 3]), Ok(None));
    assert_eq!(next(&mut vec![Ok(Some(2)), Ok(Some(4))]), Ok(Some(4)));
    assert_eq!(next(&mut vec![Ok(Some(0))]), Ok(Some(0)));
}
