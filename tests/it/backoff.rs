//! The waits of each generator and modifier, by example and by seeded property.

use std::collections::HashSet;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
#[cfg(feature = "test-util")]
use retro::test::VirtualClock;
use retro::{BackoffStrategy, constant, custom, exponential, fibonacci, linear, random, standard};
use retro_tests::script::{millis, secs};

fn first(count: usize, strategy: &BackoffStrategy) -> Vec<Duration> {
    strategy.delays().take(count).collect()
}

#[test]
fn generators_give_their_sequences() {
    assert_eq!(first(3, &constant(secs(2))), [secs(2); 3]);
    assert_eq!(first(4, &linear(secs(2))), [0, 2, 4, 6].map(secs));
    assert_eq!(first(3, &exponential(2, millis(50))), [50, 100, 200].map(millis));
    assert_eq!(first(3, &exponential(1.5, secs(2))), [2000, 3000, 4500].map(millis));
    assert_eq!(first(6, &fibonacci(secs(1))), [1, 1, 2, 3, 5, 8].map(secs));
    assert_eq!(first(9, &custom(|| [secs(4), secs(1)]).cap(secs(3))), [3, 1].map(secs));
}

#[test]
fn an_integer_factor_is_exact_beyond_a_floats_precision() {
    let wait = exponential(3, Duration::from_nanos(1)).delays().nth(55).unwrap();
    assert_eq!(wait.as_nanos(), 3_u128.pow(55));
}

#[test]
fn the_cap_holds_from_the_first_wait_and_never_overflows() {
    assert_eq!(first(100, &exponential(2, secs(1)).cap(millis(10))), [millis(10); 100]);
}

#[test]
fn growth_saturates() {
    let nanosecond = Duration::from_nanos(1);
    for strategy in [
        exponential(2, nanosecond),
        exponential(1.5, nanosecond),
        fibonacci(nanosecond),
        linear(Duration::MAX),
    ] {
        assert_eq!(strategy.delays().nth(1_000_000), Some(Duration::MAX), "{strategy:?}");
    }
    assert_eq!(first(3, &exponential(f64::INFINITY, Duration::ZERO)), [Duration::ZERO; 3]);
}

#[test]
fn odd_run_time_values_are_harmless() {
    for factor in [f64::NAN, 0.5, 0.0, -3.0, f64::NEG_INFINITY] {
        assert_eq!(first(3, &exponential(factor, secs(1))), [secs(1); 3]);
    }
    assert_eq!(first(3, &exponential(0_u32, secs(1))), [secs(1); 3]);
    assert_eq!(first(3, &random(Duration::ZERO)), [Duration::ZERO; 3]);
    assert_eq!(first(3, &constant(secs(1)).jitter(Duration::ZERO)), [secs(1); 3]);
    assert_eq!(first(3, &constant(secs(1)).max_retries(-1)), []);
}

#[cfg(feature = "test-util")]
#[test]
fn jitter_covers_exactly_its_range() {
    let _clock = VirtualClock::start();
    let seen = |strategy| -> Vec<u128> {
        let mut seen: Vec<u128> = first(500, &strategy).iter().map(Duration::as_nanos).collect();
        seen.sort_unstable();
        seen.dedup();
        seen
    };
    let nanos = Duration::from_nanos;
    assert_eq!(seen(random(nanos(3))), [0, 1, 2]);
    assert_eq!(seen(constant(nanos(10)).jitter(nanos(2))), [8, 9, 10, 11]);
    assert_eq!(seen(constant(nanos(1)).jitter(nanos(4)).cap(nanos(2))), [0, 1, 2]);
    assert_eq!(seen(constant(nanos(99)).cap(nanos(4)).equal_jitter()), [2, 3, 4]);
    assert_eq!(seen(constant(nanos(99)).cap(nanos(2)).full_jitter()), [0, 1, 2]);
}

#[test]
fn standard_stays_spread_long_after_reaching_its_cap() {
    let late: HashSet<Duration> = standard().delays().skip(200).take(100).collect();
    assert!(late.len() > 90);
    assert!(late.iter().all(|wait| (secs(300)..=secs(600)).contains(wait)));
    let replaced = standard().cap(secs(4)).jitter(Duration::ZERO);
    assert_eq!(first(4, &replaced), [1, 2, 4, 4].map(secs));
}

#[test]
fn jitter_stays_spread_at_the_cap_and_at_zero() {
    let assert_even = |strategy: BackoffStrategy, range: std::ops::RangeInclusive<Duration>| {
        let waits: Vec<Duration> = strategy.delays().skip(10).take(500).collect();
        assert!(waits.iter().all(|wait| range.contains(wait)), "{waits:?}");
        assert!(waits.iter().collect::<HashSet<_>>().len() > 490, "{waits:?}");
        let middle = (*range.start() + *range.end()) / 2;
        assert!((150..350).contains(&waits.iter().filter(|wait| **wait < middle).count()));
    };
    assert_even(exponential(2, secs(1)).cap(secs(30)).jitter(secs(5)), secs(25)..=secs(30));
    assert_even(constant(secs(28)).cap(secs(30)).jitter(secs(5)), secs(23)..=secs(30));
    assert_even(constant(secs(1)).jitter(secs(5)), secs(0)..=secs(6));
}

#[test]
fn jitter_differs_between_calls_and_threads() {
    let draw = || first(1, &random(Duration::MAX));
    let threads = [(); 4].map(|()| std::thread::spawn(draw).join().unwrap());
    assert_eq!(threads.into_iter().chain([draw(), draw()]).collect::<HashSet<_>>().len(), 6);
}

fn any_duration(rng: &mut Rng) -> Duration {
    match rng.random_range(0..6) {
        0 => Duration::ZERO,
        1 => Duration::MAX,
        2 => Duration::from_nanos(rng.random_range(1..5)),
        3 => millis(rng.random_range(1..100_000)),
        _ => Duration::new(
            rng.random::<u64>() >> rng.random_range(0..64),
            rng.random_range(0..1_000_000_000),
        ),
    }
}

/// A generator, and the least and greatest that its wait may be at each retry, in nanoseconds.
fn any_generator(rng: &mut Rng, retries: usize) -> (BackoffStrategy, Vec<(u128, u128)>) {
    let base = any_duration(rng);
    let most = Duration::MAX.as_nanos();
    let exact = |multiples: &mut dyn Iterator<Item = u128>| {
        let waits = multiples.map(|multiple| base.as_nanos().saturating_mul(multiple).min(most));
        waits.map(|wait| (wait, wait)).take(retries).collect()
    };
    match rng.random_range(0..7) {
        0 => (constant(base), exact(&mut std::iter::repeat(1))),
        1 => (linear(base), exact(&mut (0..))),
        2 => {
            let factor = [1, 2, 3, 10, u64::MAX][rng.random_range(0..5)];
            let mut powers = std::iter::successors(Some(1_u128), |power| {
                Some(power.saturating_mul(factor.into()))
            });
            (exponential(factor, base), exact(&mut powers))
        }
        3 => {
            let factor = rng.random_range(1.0..4.0_f64);
            let near = |retry, slack: f64| {
                ((base.as_nanos() as f64 * factor.powi(retry) * slack) as u128).min(most)
            };
            let bounds = (0..retries as i32)
                .map(|retry| (near(retry, 0.999_999), (near(retry, 1.000_001) + 1).min(most)));
            (exponential(factor, base), bounds.collect())
        }
        4 => {
            let pairs = std::iter::successors(Some((1_u128, 1_u128)), |&(a, b)| {
                Some((b, a.saturating_add(b)))
            });
            (fibonacci(base), exact(&mut pairs.map(|pair| pair.0)))
        }
        5 => (random(base), vec![(0, base.as_nanos().saturating_sub(1)); retries]),
        _ => (custom(move || std::iter::repeat(base)), exact(&mut std::iter::repeat(1))),
    }
}

#[derive(Clone, Copy, Debug)]
enum Modifier {
    MaxRetries(usize),
    Cap(Duration),
    Jitter(Duration),
    EqualJitter,
    FullJitter,
    After(Duration),
    MaxAfter(Duration),
}
use Modifier::*;

fn any_modifiers(rng: &mut Rng) -> Vec<Modifier> {
    let jitter = [Jitter(any_duration(rng)), EqualJitter, FullJitter][rng.random_range(0..3)];
    let candidates = [
        (MaxRetries(rng.random_range(0..200)), 0.3),
        (Cap(any_duration(rng)), 0.5),
        (jitter, 0.7),
        (After(any_duration(rng)), 0.2),
        (MaxAfter(any_duration(rng)), 0.3),
    ];
    candidates.into_iter().filter(|(_, odds)| rng.random_bool(*odds)).map(|pair| pair.0).collect()
}

#[cfg(feature = "test-util")]
fn seeded_waits(
    generator: &BackoffStrategy,
    modifiers: &[Modifier],
    count: usize,
) -> Vec<Duration> {
    let strategy = modifiers.iter().fold(generator.clone(), |strategy, modifier| match *modifier {
        MaxRetries(retries) => strategy.max_retries(retries),
        Cap(cap) => strategy.cap(cap),
        Jitter(spread) => strategy.jitter(spread),
        EqualJitter => strategy.equal_jitter(),
        FullJitter => strategy.full_jitter(),
        After(hint) => strategy.after(hint),
        MaxAfter(longest) => strategy.max_after(longest),
    });
    let _clock = VirtualClock::start();
    first(count, &strategy)
}

#[cfg(feature = "test-util")]
#[test]
fn any_mix_stays_within_its_bounds_in_any_order() {
    const RETRIES: usize = 160;
    let mut rng = Rng::seed_from_u64(2);
    for _ in 0..2_000 {
        let (generator, bounds) = any_generator(&mut rng, RETRIES);
        let mut modifiers = any_modifiers(&mut rng);
        let waits = seeded_waits(&generator, &modifiers, RETRIES);
        let case = format!("{generator:?} with {modifiers:?}");

        let (mut count, mut cap, mut hint, mut max_after) =
            (RETRIES, Duration::MAX.as_nanos(), None, secs(300));
        for modifier in &modifiers {
            match *modifier {
                MaxRetries(retries) => count = count.min(retries),
                Cap(limit) => cap = limit.as_nanos(),
                After(wait) if !wait.is_zero() => hint = Some(wait),
                MaxAfter(longest) => max_after = longest,
                _ => {}
            }
        }
        assert_eq!(waits.len(), if hint > Some(max_after) { 0 } else { count }, "{case}");
        for (wait, &(least, most)) in waits.iter().zip(&bounds) {
            let jittered = modifiers.iter().find_map(|modifier| match modifier {
                Jitter(spread) => Some((
                    least.min(cap).saturating_sub(spread.as_nanos()),
                    most + spread.as_nanos(),
                )),
                EqualJitter => Some((least.min(cap).div_ceil(2), most)),
                FullJitter => Some((0, most)),
                _ => None,
            });
            let (least, most) = jittered.unwrap_or((least, most));
            let range = hint
                .map_or(least.min(cap)..=most.min(cap), |hint| hint.as_nanos()..=hint.as_nanos());
            assert!(range.contains(&wait.as_nanos()), "{wait:?} is outside {range:?}: {case}");
        }

        modifiers.sort_by_cached_key(|_| rng.random::<u32>());
        assert_eq!(seeded_waits(&generator, &modifiers, RETRIES), waits, "{case}");
    }
}

#[cfg(feature = "test-util")]
#[test]
fn jitter_by_spreads_evenly_within_its_fraction_and_under_the_cap() {
    let _seeded = retro::test::VirtualClock::start();
    let second = retro::constant(Duration::from_secs(1));
    let capped = second.clone().cap(Duration::from_millis(1_100));
    for (strategy, least, most) in [
        (second.clone().jitter_by(0.5), 500, 1_499),
        (capped.jitter_by(0.5), 500, 1_099),
        (second.clone().jitter_by(7), 0, 1_999),
        (second.clone().jitter_by(f64::NAN), 1_000, 1_000),
        ("Constant(1s).Jitter_By( 0.25 )".parse().unwrap(), 750, 1_249),
    ] {
        let mut waits: Vec<_> =
            strategy.delays().take(20_000).map(|wait| wait.as_millis()).collect();
        waits.sort_unstable();
        assert_eq!((waits[0], waits[19_999]), (least, most), "{strategy}");
        assert!(waits[10_000].abs_diff((least + most) / 2) < 25, "{strategy}");
    }
    assert!(retro::constant(Duration::MAX).jitter_by(1).delays().next().is_some());
}
