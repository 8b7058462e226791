//! One case for each mistake. `TRYBUILD=overwrite` records the snapshots anew.

use std::process::Command;

/// The compiler that recorded the snapshots in `ui/rustc`, which hold its own wording.
const RECORDED_BY: &str = "rustc 1.95.";

#[test]
fn each_mistake_is_explained() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("ui/*.rs");
    let version = Command::new("rustc").arg("--version").output().unwrap().stdout;
    if version.starts_with(RECORDED_BY.as_bytes()) || std::env::var_os("RETRO_ALL_UI").is_some() {
        cases.compile_fail("ui/rustc/*.rs");
    }
}
