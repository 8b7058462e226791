//! The observers of the process.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use super::Event;
use crate::scope::in_force;

/// A list that only grows, so that reading it takes no lock.
struct Node {
    observer: Box<dyn Fn(&Event<'_>) + Send + Sync>,
    next: OnceLock<Box<Node>>,
}

static FIRST: OnceLock<Box<Node>> = OnceLock::new();

thread_local! {
    static IS_OBSERVING: Cell<bool> = const { Cell::new(false) };
}

/// Adds an observer of every [`Event`], for the life of the process.
///
/// It runs on the thread of the call or the worker, so it should be quick. If it panics, the other
/// observers and the work go on. It may call retro: those calls are outside every
/// [`Scope`](crate::Scope), and their events reach no observer, as that could never end.
///
/// # Examples
///
/// ```
/// retro::observe(|event| {
///     if let (retro::EventKind::GiveUp, Some(error)) = (event.kind(), event.error()) {
///         eprintln!("{} gave up: {:?}", event.name(), format!("{error:#}"));
///     }
/// });
/// ```
pub fn observe(observer: impl Fn(&Event<'_>) + Send + Sync + 'static) {
    let mut node = Box::new(Node { observer: Box::new(observer), next: OnceLock::new() });
    let mut place = &FIRST;
    while let Err(refused) = place.set(node) {
        node = refused;
        place = place.get().map_or(place, |taken| &taken.next);
    }
}

pub(super) fn notify(event: &Event<'_>) {
    if FIRST.get().is_none() || IS_OBSERVING.replace(true) {
        return;
    }
    for node in std::iter::successors(FIRST.get(), |node| node.next.get()) {
        let observe = || in_force::during(&mut None, || (node.observer)(event));
        if let Err(panic) = catch_unwind(AssertUnwindSafe(observe)) {
            crate::panics::discard(panic);
        }
    }
    IS_OBSERVING.set(false);
}
