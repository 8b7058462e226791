//! Keeping failures out of the way.

/// Keeps what only a failure needs out of the function that succeeds.
#[cold]
#[inline(never)]
pub(crate) fn cold<R>(step: impl FnOnce() -> R) -> R {
    step()
}
