//! One breaker for each key, in bounded memory.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::Breaker;
use crate::time::{Stopwatch, Timeline};

/// A [`Breaker`] for each key, such as a host, so that one that is down does not stop the others.
///
/// # Examples
///
/// ```
/// use std::io;
/// use std::net::TcpStream;
/// use std::time::Duration;
/// use retro::{Breaker, Breakers, retro};
///
/// static HOSTS: Breakers<String> =
///     Breakers::new(Breaker::new(5, 10, Duration::from_secs(30)), 1_000);
///
/// #[retro(on = _ => standard().max_retries(3), breaker = HOSTS.get(host))]
/// fn connect(host: &str) -> io::Result<TcpStream> {
///     TcpStream::connect((host, 443))
/// }
/// ```
pub struct Breakers<K> {
    template: Breaker,
    most_keys: usize,
    /// Lazy, so that `new` can be `const`.
    table: LazyLock<Mutex<Table<K>>>,
}

/// Each key is in `candidates` or `passed_over`, under the number of one of its uses. That number is
/// brought up to date only when a key must be forgotten, so that a use costs one write.
struct Table<K> {
    entries: HashMap<K, Entry>,
    uses: u64,
    candidates: BTreeMap<u64, K>,
    /// Keys that were inside their open time, each with its end by `clock`.
    passed_over: BTreeMap<u64, (K, Duration)>,
    /// The same keys' numbers, in the order of those ends.
    ends: BTreeSet<(Duration, u64)>,
    clock: Stopwatch,
}

struct Entry {
    breaker: Arc<Breaker>,
    last_use: u64,
}

impl<K> Breakers<K> {
    /// Each key gets a closed breaker with the settings and the name of `template`.
    ///
    /// It keeps `most_keys`, or one if that is zero. When it is full it forgets the key that has gone
    /// unused for longest, passing over those still inside their open time unless all are.
    #[must_use]
    pub const fn new(template: Breaker, most_keys: usize) -> Self {
        let table = || {
            Mutex::new(Table {
                entries: HashMap::new(),
                uses: 0,
                candidates: BTreeMap::new(),
                passed_over: BTreeMap::new(),
                ends: BTreeSet::new(),
                clock: Stopwatch::start(Timeline::of_this_thread()),
            })
        };
        Self { template, most_keys, table: LazyLock::new(table) }
    }

    /// How many keys it holds.
    pub fn len(&self) -> usize {
        self.lock().entries.len()
    }

    /// Whether it holds no key.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn lock(&self) -> MutexGuard<'_, Table<K>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Hash + Eq + Clone> Breakers<K> {
    /// The breaker of `key`, which is made if there is none.
    pub fn get<Q>(&self, key: &Q) -> Arc<Breaker>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let mut table = self.lock();
        table.uses += 1;
        let last_use = table.uses;
        if let Some(entry) = table.entries.get_mut(key) {
            entry.last_use = last_use;
            return Arc::clone(&entry.breaker);
        }
        let is_full = table.entries.len() >= self.most_keys;
        let forgotten = is_full.then(|| table.forget_one());
        let breaker = Arc::new(self.template.sibling());
        let entry = Entry { breaker: Arc::clone(&breaker), last_use };
        table.entries.insert(key.to_owned(), entry);
        table.candidates.insert(last_use, key.to_owned());
        drop((table, forgotten));
        breaker
    }
}

impl<K: Hash + Eq> Table<K> {
    fn forget_one(&mut self) -> Option<Entry> {
        let now = self.clock.elapsed();
        while let Some(&(_, used)) = self.ends.first().filter(|(end, _)| *end <= now) {
            self.reconsider(used);
        }
        loop {
            while let Some((used, key)) = self.candidates.pop_first() {
                let Entry { breaker, last_use } = self.entries.get(&key)?;
                match breaker.stays_open_for().filter(|left| !left.is_zero()) {
                    _ if used != *last_use => _ = self.candidates.insert(*last_use, key),
                    None => return self.entries.remove(&key),
                    Some(left) => {
                        let end = now.saturating_add(left);
                        self.ends.insert((end, used));
                        self.passed_over.insert(used, (key, end));
                    }
                }
            }
            // All were open. One that has been used since it was passed over gets another look.
            let used = *self.passed_over.first_key_value()?.0;
            self.reconsider(used);
            if self.entries.get(self.candidates.get(&used)?)?.last_use == used {
                return self.entries.remove(&self.candidates.remove(&used)?);
            }
        }
    }

    fn reconsider(&mut self, used: u64) {
        if let Some((key, end)) = self.passed_over.remove(&used) {
            self.ends.remove(&(end, used));
            self.candidates.insert(used, key);
        }
    }
}

impl<K> fmt::Debug for Breakers<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Breakers")
            .field("name", &self.template.name)
            .field("keys", &self.len())
            .field("most_keys", &self.most_keys)
            .finish()
    }
}
