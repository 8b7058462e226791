//! Matching inside wrapped and joined errors.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::{Arc, LazyLock};

use retro::{Caller, Joined, constant, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::secs;

use crate::matchers::retries;

type Boxed = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
enum App {
    #[error("plain")]
    Plain(#[source] DbError),
    #[error("io")]
    Io(#[source] io::Error),
    #[error("boxed")]
    Boxed(#[source] Box<DbError>),
    #[error("shared")]
    Shared(#[source] Arc<DbError>),
    #[error("shared io")]
    SharedIo(#[source] Arc<io::Error>),
    #[error("shared object")]
    SharedObject(#[source] Arc<dyn Error + Send + Sync>),
    #[error("object")]
    Object(#[source] Boxed),
    #[error("anyhow")]
    Anyhow(#[source] anyhow::Error),
    #[error(transparent)]
    Transparent(DbError),
}

#[test]
fn a_pattern_matches_through_every_kind_of_link() {
    assert!(retries!(App, App::Plain(BadConn), BadConn));
    assert!(!retries!(App, App::Plain(Corrupt), BadConn));
    assert!(retries!(App, App::Io(io::Error::other(BadConn)), BadConn));
    assert!(retries!(App, App::Io(io::Error::other(io::Error::other(BadConn))), BadConn));
    assert!(retries!(App, App::Boxed(Box::new(BadConn)), BadConn));
    assert!(retries!(App, App::Shared(Arc::new(BadConn)), BadConn));
    assert!(retries!(App, App::SharedIo(Arc::new(io::Error::other(BadConn))), BadConn));
    assert!(retries!(App, App::SharedObject(Arc::new(BadConn)), BadConn));
    assert!(retries!(App, App::Object(BadConn.into()), BadConn));
    assert!(retries!(App, App::Anyhow(BadConn.into()), BadConn));
    assert!(retries!(App, App::Object(App::Plain(Corrupt).into()), App::Plain));
}

#[test]
fn a_pattern_matches_inside_every_kind_of_holder() {
    assert!(retries!(anyhow::Error, BadConn.into(), BadConn));
    assert!(retries!(
        anyhow::Error,
        anyhow::Error::new(App::Plain(BadConn)).context("finding"),
        BadConn
    ));
    assert!(!retries!(anyhow::Error, anyhow::anyhow!("bad connection"), BadConn));
    assert!(retries!(eyre::Report, eyre::Report::new(BadConn).wrap_err("finding"), BadConn));
    assert!(retries!(Box<dyn Error>, BadConn.into(), BadConn));
    assert!(retries!(Box<dyn Error + Send>, Box::new(BadConn), BadConn));
    assert!(retries!(Boxed, App::Plain(BadConn).into(), BadConn));
    assert!(retries!(Box<DbError>, Box::new(BadConn), BadConn));
    assert!(retries!(Arc<App>, Arc::new(App::Plain(BadConn)), BadConn));
    assert!(retries!(Arc<dyn Error>, Arc::new(BadConn), BadConn));
    assert!(retries!(Arc<anyhow::Error>, Arc::new(BadConn.into()), BadConn));
    assert!(retries!(io::Error, io::Error::other(BadConn), BadConn));
    assert!(retries!(&'static DbError, &BadConn, BadConn));
}

#[test]
fn a_kind_matches_any_io_error_inside() {
    assert!(retries!(io::Error, ErrorKind::TimedOut.into(), ErrorKind::TimedOut));
    assert!(!retries!(io::Error, ErrorKind::NotFound.into(), io::ErrorKind::TimedOut));
    assert!(retries!(
        App,
        App::Io(io::Error::other(io::Error::from(ErrorKind::TimedOut))),
        ErrorKind::TimedOut
    ));
    assert!(retries!(
        anyhow::Error,
        io::Error::from(ErrorKind::BrokenPipe).into(),
        ErrorKind::TimedOut | ErrorKind::BrokenPipe
    ));
    assert!(retries!(ErrorKind, ErrorKind::TimedOut, ErrorKind::TimedOut));
}

#[test]
fn a_typed_binding_tries_every_error_of_its_type() {
    fn nested() -> anyhow::Error {
        io::Error::other(io::Error::from_raw_os_error(11)).into()
    }
    assert!(retries!(anyhow::Error, nested(), e: io::Error if e.raw_os_error() == Some(11)));
    assert!(retries!(anyhow::Error, nested(), e: &io::Error if e.raw_os_error() == Some(11)));
    assert!(!retries!(anyhow::Error, nested(), _: DbError));
}

#[test]
fn a_context_value_is_found_and_a_transparent_error_needs_the_derive() {
    fn with_context() -> anyhow::Error {
        anyhow::anyhow!("failed").context(BadConn)
    }
    assert!(retries!(anyhow::Error, with_context(), BadConn));
    assert!(retries!(anyhow::Error, with_context(), e if e.is::<DbError>()));
    assert!(!retries!(App, App::Transparent(BadConn), BadConn));
    assert!(retries!(App, App::Transparent(BadConn), App::Transparent(BadConn)));
}

#[test]
fn every_member_of_a_joined_error_is_tried() {
    assert!(retries!(Joined, Joined::new([Corrupt, BadConn]), BadConn));
    assert!(!retries!(Joined, Joined::new(Vec::<DbError>::new()), BadConn));
    assert!(retries!(Joined, Joined::new([anyhow::anyhow!("other"), BadConn.into()]), BadConn));
    assert!(retries!(
        Joined,
        Joined::new(vec![Corrupt; 5_000].into_iter().chain([BadConn])),
        BadConn
    ));
    assert!(retries!(
        anyhow::Error,
        Joined::new([Boxed::from("other"), Joined::new([App::Plain(BadConn)]).into()]).into(),
        BadConn
    ));
}

#[cfg(feature = "test-util")]
#[test]
fn rule_order_decides_not_depth() {
    #[retro(on = BadConn => constant(1s), on = App::Plain => constant(2s), max_retries = 1)]
    fn run() -> Result<(), App> {
        Err(App::Plain(BadConn))
    }
    let clock = retro::test::VirtualClock::start();
    run().unwrap_err();
    assert_eq!(clock.waits(), [secs(1)]);
}

#[test]
fn a_chain_a_hundred_deep_matches() {
    fn deep() -> App {
        (0..100).fold(App::Plain(BadConn), |inner, _| App::Object(inner.into()))
    }
    assert!(retries!(App, deep(), BadConn));
}

#[derive(Debug)]
struct Cycle(fn() -> &'static (dyn Error + 'static));

impl std::fmt::Display for Cycle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cycle")
    }
}

impl Error for Cycle {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.0())
    }
}

#[test]
fn a_cyclic_chain_ends_and_hides_no_sibling() {
    static LOOP: Cycle = Cycle(|| &LOOP);
    static FORK: LazyLock<Joined> =
        LazyLock::new(|| Joined::new([Cycle(|| &*FORK), Cycle(|| &*FORK)]));
    assert!(!retries!(Cycle, Cycle(|| &LOOP), BadConn));
    assert!(!retries!(Cycle, Cycle(|| &*FORK), BadConn));
    assert!(retries!(Joined, Joined::new([Boxed::from(Cycle(|| &LOOP)), BadConn.into()]), BadConn));
}

#[test]
fn on_error_finds_an_equal_error_inside() {
    macro_rules! is_found {
        ($error_type:ty, $error:expr) => {
            Caller::<$error_type>::new()
                .on_error(BadConn, constant(secs(1)))
                .start()
                .next(&$error)
                .is_ok()
        };
    }
    assert!(is_found!(App, App::Shared(Arc::new(BadConn))));
    assert!(!is_found!(App, App::Plain(Corrupt)));
    assert!(is_found!(anyhow::Error, BadConn.into()));
    assert!(is_found!(eyre::Report, BadConn.into()));
    assert!(is_found!(Box<dyn Error>, BadConn.into()));
    assert!(is_found!(Boxed, BadConn.into()));
    assert!(is_found!(Joined, Joined::new([Corrupt, BadConn])));
}
