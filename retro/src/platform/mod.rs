//! What differs in a browser or Node, where the standard library has no clock, sleep or process.

#[cfg_attr(all(target_family = "wasm", target_os = "unknown"), path = "wasm.rs")]
#[cfg_attr(not(all(target_family = "wasm", target_os = "unknown")), path = "native.rs")]
mod this;

pub(crate) use this::*;
