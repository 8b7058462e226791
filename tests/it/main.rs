//! One binary for all tests, because linking is most of a test build.

mod backoff;
mod budget;
mod caller;
mod cancel;
mod chains;
mod clients;
mod compile_errors;
mod cost;
mod drivers;
mod hooks;
mod impl_blocks;
mod matchers;
mod queue;
mod rules;
mod shapes;
mod sharing;
mod stacking;
mod telemetry;
mod timeout;
mod virtual_clock;
