//! A reading of the whole queue, shared by all visitors and repeated only as often as is cheap.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::problem::Problem;
use crate::queue::store::Store;
use crate::queue::store::error::StoreResult;

/// A reading is kept for this many times as long as it took, so reading takes 2% of the time.
const KEPT_FOR: u32 = 50;
const LONGEST_KEPT: Duration = Duration::from_secs(120);
/// After this, a page goes without the new reading.
const LONGEST_WAIT: Duration = Duration::from_millis(700);

type Read<T> = fn(&Store) -> Pin<Box<dyn Future<Output = StoreResult<T>> + Send + '_>>;

pub struct Cached<T> {
    store: Store,
    read: Read<T>,
    state: watch::Sender<State<T>>,
}

struct State<T> {
    latest: Option<Reading<T>>,
    is_reading: bool,
    /// The queue was changed after the reading under way began.
    is_outdated: bool,
}

struct Reading<T> {
    result: Result<Arc<T>, Problem>,
    began: Instant,
    expires: Instant,
}

pub struct Snapshot<T> {
    /// None until the first reading ends.
    pub value: Option<Arc<T>>,
    pub age: Duration,
    pub is_reading: bool,
}

impl<T> Snapshot<T> {
    pub fn is_incomplete(&self) -> bool {
        self.is_reading || self.value.is_none()
    }
}

impl<T: Send + Sync + 'static> Cached<T> {
    pub fn new(store: &Store, read: Read<T>) -> Self {
        let state = State { latest: None, is_reading: false, is_outdated: false };
        Self { store: store.clone(), read, state: watch::Sender::new(state) }
    }

    pub async fn get(&self) -> Result<Snapshot<T>, Problem> {
        if self.state.send_if_modified(State::begin_if_expired) {
            tokio::spawn(renew(self.store.clone(), self.read, UnderWay(self.state.clone())));
        }
        let mut changes = self.state.subscribe();
        let _ = timeout(LONGEST_WAIT, changes.wait_for(|state| !state.is_reading)).await;
        let state = self.state.borrow();
        Ok(Snapshot {
            value: state.latest.as_ref().map(|it| it.result.clone()).transpose()?,
            age: state.latest.as_ref().map(|it| it.began.elapsed()).unwrap_or_default(),
            is_reading: state.is_reading,
        })
    }

    /// What the pages last showed, however old.
    pub fn last_shown(&self) -> Option<Arc<T>> {
        self.state.borrow().latest.as_ref()?.result.clone().ok()
    }

    /// No page shows what was read before this.
    pub fn forget(&self) {
        self.state.send_modify(|state| (state.latest, state.is_outdated) = (None, true));
    }
}

impl<T> State<T> {
    fn begin_if_expired(&mut self) -> bool {
        if self.is_reading || self.latest.as_ref().is_some_and(|it| Instant::now() < it.expires) {
            return false;
        }
        self.latest.take_if(|reading| reading.result.is_err());
        (self.is_reading, self.is_outdated) = (true, false);
        true
    }
}

/// Lets another reading begin, even if this one's runtime was shut down.
struct UnderWay<T>(watch::Sender<State<T>>);

impl<T> Drop for UnderWay<T> {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.is_reading = false);
    }
}

async fn renew<T>(store: Store, read: Read<T>, under_way: UnderWay<T>) {
    loop {
        let began = Instant::now();
        let result = read(&store).await.map(Arc::new).map_err(Problem::from);
        let kept_for = match result {
            Ok(_) => (began.elapsed() * KEPT_FOR).min(LONGEST_KEPT),
            // Long enough for a page that is waiting to show it.
            Err(_) => began.elapsed().min(2 * LONGEST_WAIT),
        };
        let is_stored = under_way.0.send_if_modified(|state| {
            let is_current = !std::mem::take(&mut state.is_outdated);
            if is_current {
                state.latest = Some(Reading { result, began, expires: Instant::now() + kept_for });
            }
            is_current
        });
        if is_stored {
            return;
        }
    }
}
