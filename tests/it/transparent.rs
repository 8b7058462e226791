//! Rules see through `#[error(transparent)]`, given the derive, and find context values.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use anyhow::anyhow;
use retro::{Caller, Transparent, constant, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::secs;

use crate::matchers::retries;

#[derive(Debug, thiserror::Error, Transparent)]
enum App {
    #[error(transparent)]
    Db(#[from] DbError),
    #[error(transparent)]
    Io { source: io::Error },
    #[error(transparent)]
    Other(#[from] anyhow::Error),
    #[error(transparent)]
    Report(eyre::Report),
    #[error(transparent)]
    Cached(Arc<anyhow::Error>),
    #[error(transparent)]
    Object(Box<dyn Error + Send + Sync>),
    #[error(transparent)]
    Shared(Arc<dyn Error + Send + Sync>),
    #[error(transparent)]
    Nested(Box<Opaque>),
    #[error(transparent)]
    Static(&'static App),
    #[error("caused")]
    Caused(#[source] DbError),
    #[error("again")]
    Again,
}

#[derive(Debug, thiserror::Error, Transparent)]
#[error(transparent)]
struct Opaque(#[from] App);

fn nested(app: App) -> App {
    App::Nested(Box::new(Opaque(app)))
}

#[test]
fn a_rule_sees_inside_every_kind_of_field() {
    assert!(retries!(App, App::Db(BadConn), BadConn));
    assert!(!retries!(App, App::Db(Corrupt), BadConn));
    assert!(retries!(App, App::Db(Corrupt), App::Db));
    assert!(retries!(App, App::Io { source: ErrorKind::TimedOut.into() }, ErrorKind::TimedOut));
    assert!(retries!(App, App::Other(BadConn.into()), BadConn));
    assert!(retries!(App, App::Report(BadConn.into()), BadConn));
    assert!(retries!(App, App::Cached(Arc::new(BadConn.into())), BadConn));
    assert!(retries!(App, App::Object(BadConn.into()), BadConn));
    assert!(retries!(App, App::Shared(Arc::new(BadConn)), BadConn));
    assert!(retries!(App, nested(nested(App::Db(BadConn))), BadConn));
    assert!(retries!(App, nested(App::Caused(BadConn)), BadConn));
}

#[test]
fn it_sees_inside_behind_every_kind_of_holder() {
    assert!(retries!(anyhow::Error, anyhow!(App::Db(BadConn)).context("finding"), BadConn));
    assert!(retries!(Box<dyn Error>, App::Db(BadConn).into(), BadConn));
    assert!(retries!(Box<App>, Box::new(App::Db(BadConn)), BadConn));
    assert!(retries!(Arc<App>, Arc::new(App::Db(BadConn)), BadConn));
    assert!(retries!(io::Error, io::Error::other(App::Db(BadConn)), BadConn));
    assert!(retries!(retro::Joined, retro::Joined::new([App::Again, BadConn.into()]), BadConn));
    let mut retries = Caller::new().on_error(BadConn, constant(secs(1))).start();
    assert_eq!(retries.next(&nested(App::Db(BadConn))), Ok(secs(1)));
}

#[test]
fn a_cycle_through_transparent_fields_ends() {
    static LOOP: App = App::Static(&LOOP);
    // It has no text either, so no event may ask for one.
    let _silence = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
    let caller = retro::caller!(error = App, on = BadConn => constant(1s), on = _ => stop);
    assert_eq!(caller.start().next(&LOOP), Err(retro::Reason::NotRetriable));
}

fn tagged(tag: impl Error + Send + Sync + 'static) -> anyhow::Error {
    anyhow!("cut short").context(tag).context("downloading")
}

#[test]
fn a_rule_finds_a_context_value_wherever_its_holder_is_in_sight() {
    assert!(retries!(anyhow::Error, tagged(BadConn), BadConn));
    assert!(!retries!(anyhow::Error, tagged(Corrupt), BadConn));
    assert!(retries!(
        anyhow::Error,
        tagged(io::Error::from(ErrorKind::TimedOut)),
        ErrorKind::TimedOut
    ));
    assert!(retries!(eyre::Report, eyre::eyre!("cut short").wrap_err(BadConn), BadConn));
    assert!(retries!(Arc<anyhow::Error>, Arc::new(tagged(BadConn)), e: DbError if *e == BadConn));
    assert!(retries!(App, App::Other(tagged(BadConn)), BadConn));
    assert!(retries!(App, App::Other(tagged(App::Again)), App::Again));
    assert!(retries!(App, App::Report(eyre::eyre!("cut short").wrap_err(BadConn)), BadConn));
    assert!(retries!(Box<App>, Box::new(nested(App::Cached(tagged(BadConn).into()))), BadConn));
    assert!(retries!(anyhow::Error, anyhow!(nested(App::Other(tagged(BadConn)))), BadConn));
    let caller = retro::caller!(error = anyhow::Error, on = BadConn => constant(1s));
    assert_eq!(caller.start().next(&tagged(BadConn)), Ok(secs(1)));
}

#[test]
fn a_guard_sees_the_outermost_context_value_and_then_each_link_once() {
    #[retro(on = e: DbError if { seen.push(e.clone()); false } => constant(1s))]
    fn run(error: fn() -> anyhow::Error, seen: &mut Vec<DbError>) -> anyhow::Result<()> {
        Err(error())
    }
    let mut seen = Vec::new();
    run(|| anyhow!(Corrupt), &mut seen).unwrap_err();
    run(|| anyhow!(Corrupt).context(ErrNoRows).context(BadConn), &mut seen).unwrap_err();
    assert_eq!(seen, [Corrupt, BadConn, Corrupt]);
}

/// The manual lists these.
#[test]
fn what_still_hides_an_error() {
    #[derive(Debug, thiserror::Error)]
    #[error("wrapped")]
    struct Wrapped(#[source] anyhow::Error);
    type Boxed = Box<dyn Error + Send + Sync>;
    assert!(!retries!(Wrapped, Wrapped(tagged(BadConn)), BadConn));
    assert!(!retries!(Boxed, App::Other(tagged(BadConn)).into(), BadConn));
    assert!(!retries!(Boxed, anyhow!(BadConn).into(), BadConn));
    assert!(!retries!(anyhow::Error, anyhow::Error::from_boxed(BadConn.into()), BadConn));
}

#[test]
fn a_marked_field_is_seen_although_a_written_source_skips_it() {
    #[derive(Debug, Transparent)]
    struct Wrapped {
        url: &'static str,
        #[transparent]
        inner: DbError,
    }
    impl std::fmt::Display for Wrapped {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            write!(f, "{}: {}", self.url, self.inner)
        }
    }
    impl Error for Wrapped {
        fn source(&self) -> Option<&(dyn Error + 'static)> {
            self.inner.source()
        }
    }
    assert!(retries!(Wrapped, Wrapped { url: "a", inner: BadConn }, BadConn));
    assert!(retries!(anyhow::Error, Wrapped { url: "a", inner: BadConn }.into(), BadConn));
    assert_eq!(retro::find(&Wrapped { url: "a", inner: Corrupt }), Some(&Corrupt));
}

#[test]
fn each_cure_for_an_error_that_may_hide_another_works() {
    #[derive(Debug, thiserror::Error, Transparent)]
    enum Generic<'a, T: std::fmt::Debug = ()>
    where
        T: Send,
    {
        #[error("io")]
        Io(#[from] io::Error),
        #[error("{0} {1:?}")]
        Other(&'a str, T),
    }
    #[derive(Debug, thiserror::Error)]
    #[error("foreign")]
    struct Foreign(#[from] DbError);

    assert!(retries!(
        Generic<'_>,
        io::Error::from(ErrorKind::TimedOut).into(),
        ErrorKind::TimedOut
    ));
    assert!(!retries!(Generic<'static, u8>, Generic::Other("", 0), ErrorKind::TimedOut));
    assert!(retries!(Foreign, Foreign(BadConn), Foreign(BadConn)));
    assert!(retries!(Foreign, Foreign(BadConn), e if retro::find::<DbError>(e).is_some()));
    assert!(retries!(
        sqlx::Error,
        io::Error::from(ErrorKind::TimedOut).into(),
        ErrorKind::TimedOut
    ));
}
