//! What each rule has used in one call. Neither form allocates before the first retry.

use std::time::Duration;

use crate::backoff::Sequence;

pub trait Ledger {
    /// The retries of all rules together.
    fn retries(&self) -> u64;

    /// A rule's count, and its custom sequence if this ledger keeps them.
    fn entry(&mut self, rule: usize) -> (&mut u64, Option<&mut Sequence>);
}

/// For `N` rules with built-in generators. It has no destructor, which keeps success free.
pub struct Counts<const N: usize>([u64; N]);

impl<const N: usize> Counts<N> {
    pub const NEW: Self = Self([0; N]);
}

impl<const N: usize> Ledger for Counts<N> {
    #[inline]
    fn retries(&self) -> u64 {
        self.0.iter().sum()
    }

    #[inline]
    fn entry(&mut self, rule: usize) -> (&mut u64, Option<&mut Sequence>) {
        (&mut self.0[rule], None)
    }
}

/// For any number of rules, with any generators.
pub struct Entries(Vec<(u64, Sequence)>);

impl Entries {
    pub const NEW: Self = Self(Vec::new());

    /// Starts a rule's custom sequence, unless an earlier retry has.
    pub fn start<I>(&mut self, rule: usize, factory: impl FnOnce() -> I)
    where
        I: IntoIterator<Item = Duration>,
        I::IntoIter: Send + 'static,
    {
        self.slot(rule).1.start(|| Box::new(factory().into_iter()));
    }

    fn slot(&mut self, rule: usize) -> &mut (u64, Sequence) {
        if self.0.len() <= rule {
            self.0.resize_with(rule + 1, Default::default);
        }
        &mut self.0[rule]
    }
}

impl Ledger for Entries {
    fn retries(&self) -> u64 {
        self.0.iter().map(|(retries, _)| retries).sum()
    }

    fn entry(&mut self, rule: usize) -> (&mut u64, Option<&mut Sequence>) {
        let (retries, sequence) = self.slot(rule);
        (retries, Some(sequence))
    }
}
