//! One breaker for each key, in bounded memory.

use std::borrow::Borrow;
use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use super::Breaker;

/// How many keys that were open are looked at again for each new key, which bounds its cost.
const SECOND_LOOKS: usize = 64;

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

struct Table<K> {
    entries: HashMap<K, Entry>,
    /// Each key stands in one of two lines, oldest first. A new one joins this.
    seen_closed: VecDeque<K>,
    seen_open: VecDeque<K>,
}

struct Entry {
    breaker: Arc<Breaker>,
    /// It was asked for again since its last turn to be forgotten.
    is_in_demand: bool,
}

impl<K> Breakers<K> {
    /// Each key gets a closed breaker with the settings and the name of `template`.
    ///
    /// It keeps `most_keys`, or one if that is zero. When it is full it forgets closed breakers
    /// first, and of those the ones that are not in demand.
    #[must_use]
    pub const fn new(template: Breaker, most_keys: usize) -> Self {
        let table = || {
            let (seen_closed, seen_open) = (VecDeque::new(), VecDeque::new());
            Mutex::new(Table { entries: HashMap::new(), seen_closed, seen_open })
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
        if let Some(entry) = table.entries.get_mut(key) {
            entry.is_in_demand = true;
            return Arc::clone(&entry.breaker);
        }
        let is_full = table.entries.len() >= self.most_keys;
        let forgotten = is_full.then(|| table.forget_one());
        let breaker = Arc::new(self.template.sibling());
        let entry = Entry { breaker: Arc::clone(&breaker), is_in_demand: false };
        table.entries.insert(key.to_owned(), entry);
        table.seen_closed.push_back(key.to_owned());
        drop((table, forgotten));
        breaker
    }
}

impl<K: Hash + Eq> Table<K> {
    fn forget_one(&mut self) -> Option<Entry> {
        let key = self.next_closed().or_else(|| self.next_seen_open())?;
        self.entries.remove(&key)
    }

    fn next_closed(&mut self) -> Option<K> {
        loop {
            let key = self.seen_closed.pop_front()?;
            let entry = self.entries.get_mut(&key)?;
            if !entry.breaker.is_closed() {
                self.seen_open.push_back(key);
            } else if std::mem::take(&mut entry.is_in_demand) {
                self.seen_closed.push_back(key);
            } else {
                return Some(key);
            }
        }
    }

    /// One that has closed since, or else the oldest.
    fn next_seen_open(&mut self) -> Option<K> {
        let is_closed = |key| self.entries.get(key).is_some_and(|entry| entry.breaker.is_closed());
        let position = self.seen_open.iter().take(SECOND_LOOKS).position(is_closed);
        self.seen_open.remove(position.unwrap_or(0))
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
