//! A panic that has been caught.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Its destructor may panic too, and so might that panic's.
pub(crate) fn discard(panic: Box<dyn Any + Send>) {
    if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(panic))) {
        std::mem::forget(second);
    }
}
