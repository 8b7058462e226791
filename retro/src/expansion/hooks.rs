//! Calling a hook that was written in an attribute.

/// Calls a hook. The bound is what lets a closure's parameter go without a type.
#[inline]
pub fn hook<A, R>(argument: A, hook: impl FnOnce(A) -> R) -> R {
    hook(argument)
}

/// Types an async hook, and hands it back. Awaited behind a generic function, its future could
/// not be proved `Send` once the argument has a lifetime.
#[inline]
pub fn async_hook<A, R, F: AsyncFnOnce(A) -> R>(argument: A, hook: F) -> (A, F) {
    (argument, hook)
}
