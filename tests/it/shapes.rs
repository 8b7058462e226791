//! Functions of every shape, each blocking and async.

/// The same tests twice. `$async` and `$await` are empty in the blocking copy.
macro_rules! shapes {
    ($module:ident, [$($async:tt)?], [$($await:tt)*]) => {
        mod $module {
            use std::fmt::Display;
            use std::pin::Pin;
            use std::rc::Rc;
            use std::sync::{Arc, Mutex};

            use retro::retro;
            use retro_tests::script::DbError::{self, *};
            use retro_tests::script::Script;

            fn once() -> Script {
                Script::failing([BadConn])
            }

            /// Spawning proves that the future is `Send`.
            fn run<T: Send + 'static>(test: impl Future<Output = T> + Send + 'static) -> T {
                let runtime =
                    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
                runtime.block_on(runtime.spawn(test)).unwrap()
            }

            struct Service(Script, u32);

            impl Service {
                #[retro(on = BadConn if self.1 == 0 => constant(1ms))]
                $($async)? fn shared(&self) -> Result<&u32, DbError> {
                    self.0.attempt().map(|_| &self.1)
                }

                #[retro(on = BadConn => constant(1ms))]
                $($async)? fn exclusive(&mut self) -> Result<u32, DbError> {
                    self.1 += 1;
                    self.0.attempt().map(|_| self.1)
                }

                #[retro(on = BadConn => constant(1ms))]
                $($async)? fn owned(self) -> Result<usize, DbError> {
                    self.0.attempt()
                }

                #[retro(on = BadConn => constant(1ms), carry = self)]
                $($async)? fn owned_mut(mut self) -> Result<u32, DbError> {
                    self.exclusive_once()
                }

                #[retro(on = BadConn => constant(1ms))]
                $($async)? fn counted(self: Arc<Self>) -> Result<usize, DbError> {
                    self.0.attempt()
                }

                #[retro(on = BadConn => constant(1ms), carry = self)]
                $($async)? fn pinned(mut self: Pin<&mut Self>) -> Result<u32, DbError> {
                    self.exclusive_once()
                }

                fn exclusive_once(&mut self) -> Result<u32, DbError> {
                    self.1 += 1;
                    self.0.attempt().map(|_| self.1)
                }
            }

            trait Source {
                fn script(&self) -> &Script;

                #[retro(on = BadConn => constant(1ms))]
                $($async)? fn by_default(&self) -> Result<usize, DbError> {
                    self.script().attempt()
                }
            }

            impl Source for Service {
                fn script(&self) -> &Script {
                    &self.0
                }
            }

            #[test]
            fn every_receiver_works() {
                run(async {
                    let service = || Service(once(), 0);
                    assert_eq!(service().shared()$($await)*, Ok(&0));
                    assert_eq!(service().exclusive()$($await)*, Ok(2));
                    assert_eq!(service().owned()$($await)*, Ok(2));
                    assert_eq!(service().owned_mut()$($await)*, Ok(2));
                    assert_eq!(Arc::new(service()).counted()$($await)*, Ok(2));
                    assert_eq!(Pin::new(&mut service()).pinned()$($await)*, Ok(2));
                    assert_eq!(service().by_default()$($await)*, Ok(2));
                });
            }

            #[test]
            fn generics_opaque_types_and_aliases_work() {
                type Outcome<T> = Result<T, DbError>;
                #[retro(on = BadConn => constant(1ms))]
                $($async)? fn generic<'a, T, const N: usize>(items: &'a [T; N], check: impl Fn() -> Outcome<usize>)
                    -> Outcome<&'a T>
                where
                    T: Display,
                {
                    Ok(&items[check()?])
                }
                #[retro(on = BadConn => constant(1ms))]
                $($async)? fn opaque(script: &Script)
                    -> Result<(impl Iterator<Item = impl Display>, u8), impl std::error::Error + 'static> {
                    script.attempt().map(|count| (0..count, 1))
                }
                #[retro(on = _ => constant(1ms), carry = attempt)]
                $($async)? fn any_error<E>(mut attempt: impl FnMut() -> Result<usize, E>)
                    -> Result<usize, E> {
                    attempt()
                }
                run(async {
                    let script = once();
                    assert_eq!(generic(&['a', 'b', 'c'], || script.attempt())$($await)*, Ok(&'c'));
                    assert_eq!(opaque(&once())$($await)*.map(|pair| pair.0.count()).ok(), Some(2));
                    let script = once();
                    assert_eq!(any_error(|| script.attempt())$($await)*, Ok(2));
                });
            }

            #[test]
            fn early_exits_end_the_attempt_and_infer_as_usual() {
                #[retro(on = _ => constant(1ms), attempt = attempt)]
                $($async)? fn exits(script: &Script) -> anyhow::Result<Box<dyn Display + Send>> {
                    script.attempt()?;
                    match attempt.number() {
                        2 => anyhow::bail!("bailed"),
                        3 => return Err(Corrupt.into()),
                        _ => {}
                    }
                    Ok(Box::new(attempt.number()))
                }
                assert_eq!(run(async { exits(&once())$($await)*.unwrap().to_string() }), "4");
            }

            #[test]
            fn nested_exits_keep_their_meaning() {
                #[retro(on = _ => constant(1ms))]
                $($async)? fn nested(script: &Script) -> Result<usize, DbError> {
                    fn item(text: &str) -> Option<usize> {
                        Some(text.parse::<usize>().ok()? + 1)
                    }
                    let closure = |text| -> Option<usize> { Some(item(text)? * 2) };
                    let labelled = 'rules: loop {
                        if closure("x").is_none() {
                            break 'rules 100;
                        }
                    };
                    Ok(script.attempt()? + labelled + closure("4").unwrap())
                }
                assert_eq!(run(async { nested(&once())$($await)* }), Ok(112));
            }

            #[test]
            fn parameters_are_kept_and_drop_once_after_the_last_attempt() {
                struct Noisy(Arc<Mutex<Vec<&'static str>>>);
                impl Drop for Noisy {
                    fn drop(&mut self) {
                        self.0.lock().unwrap().push("drop");
                    }
                }
                #[retro(on = _ => constant(1ms), carry = count)]
                $($async)? fn r#loop(
                    (named, mut count): (Noisy, u32),
                    _: Noisy,
                    #[cfg(any())] absent: Missing,
                    r#type: u32,
                ) -> Result<u32, ()> {
                    #![allow(unused_variables)]
                    let unused = ();
                    named.0.lock().unwrap().push("attempt");
                    count += 1;
                    if count < r#type { Err(()) } else { Ok(count) }
                }
                let log = Arc::default();
                let (first, second) = (Noisy(Arc::clone(&log)), Noisy(Arc::clone(&log)));
                assert_eq!(run(async { r#loop((first, 0), second, 2)$($await)* }), Ok(2));
                assert_eq!(*log.lock().unwrap(), ["attempt", "attempt", "drop", "drop"]);
            }

            #[test]
            fn what_is_not_send_is_not_held_across_the_wait() {
                #[retro(on = _ => constant(1ms))]
                $($async)? fn plain(script: &Script) -> Result<Rc<usize>, Rc<DbError>> {
                    Ok(Rc::new(script.attempt()?))
                }
                #[retro(
                    on = BadConn => constant(1ms),
                    on = Ok(count) if **count < 3 => constant(1ms),
                    on_retry = |_| {},
                    on_give_up = |_| Ok(Rc::new(0)),
                )]
                $($async)? fn hooked(script: &Script) -> Result<Rc<usize>, Rc<DbError>> {
                    Ok(Rc::new(script.attempt()?))
                }
                assert_eq!(run(async { *plain(&once())$($await)*.unwrap() }), 2);
                assert_eq!(run(async { *hooked(&once())$($await)*.unwrap() }), 3);
            }

            #[no_implicit_prelude]
            #[allow(dead_code, non_snake_case)]
            mod hostile {
                struct Duration;
                fn Ok() {}
                fn Err() {}
                fn Some() {}
                fn constant() {}
                mod core {}
                mod retro {}

                #[::retro::retro(
                    on = ::std::io::ErrorKind::Other if ledger == 1
                        => constant(1ms).max_retries(wait),
                    on = Ok(0) => constant(1ms),
                    max_duration = 1m,
                    on_retry = |_| *result += error + probe + link,
                    on_give_up = |_|
                        ::std::result::Result::Ok(*result + failed + attempts + stopwatch),
                )]
                #[allow(clippy::too_many_arguments)]
                pub $($async)? fn run(
                    ledger: u8, wait: u8, result: &mut u8, error: u8,
                        probe: u8, link: u8, failed: u8, attempts: u8, stopwatch: u8,
                ) -> ::std::io::Result<u8> {
                    ::std::result::Result::Err(::std::io::Error::other("no"))
                }
            }

            #[test]
            fn the_users_names_never_collide_with_the_expansions() {
                assert_eq!(run(async {
                    hostile::run(1, 2, &mut 0, 1, 2, 3, 10, 20, 30)$($await)*.unwrap() }), 72);
            }
        }
    };
}

shapes!(blocking, [], []);
shapes!(asynchronous, [async], [.await]);
