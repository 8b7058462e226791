//! What a retry costs, beside a hand-written loop and the peers. It needs Linux and valgrind.
//!
//! With no argument it runs `success`, `failure`, `redaction` and `build`, and with the feature `peers`, `breaker` and `stacks`.

#[cfg(feature = "peers")]
mod breaker;
mod build_time;
mod derived;
mod failure;
mod measure;
mod memory;
mod method;
mod redaction;
#[cfg(feature = "peers")]
mod stacks;
mod success;
mod work;

use std::num::NonZeroU64;

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let groups = [
        success::groups(),
        failure::groups(),
        #[cfg(feature = "peers")]
        breaker::groups(),
        #[cfg(feature = "peers")]
        stacks::groups(),
    ];
    if let [mode, group, case, times] = &arguments[..]
        && mode == measure::CHILD
    {
        let group = groups.iter().flatten().find(|candidate| candidate.name == *group);
        let case =
            group.and_then(|group| group.cases.iter().find(|candidate| candidate.name == case));
        (case.expect("the parent names a case").run)(times.parse::<NonZeroU64>()?.get());
        return Ok(());
    }
    let wants = |part: &str| arguments.is_empty() || arguments.iter().any(|wanted| wanted == part);
    if wants("success") {
        groups[0].iter().try_for_each(measure::report)?;
    }
    if wants("failure") {
        groups[1].iter().try_for_each(measure::report)?;
        memory::report();
        derived::report()?;
    }
    #[cfg(feature = "peers")]
    if wants("breaker") {
        groups[2].iter().try_for_each(measure::report)?;
        breaker::report_sharing(&groups[2]);
    }
    #[cfg(feature = "peers")]
    if wants("stacks") {
        groups[3].iter().try_for_each(measure::report)?;
    }
    if wants("redaction") {
        redaction::report();
    }
    if wants("build") {
        build_time::report()?;
    }
    Ok(())
}
