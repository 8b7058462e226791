//! Telling workers that a job is due, so that they need not wait until they next poll.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::sync::watch;

use super::{Pool, Store};

/// Where nothing can announce a job. Looking is one cheap read.
pub(super) const UNANNOUNCED_POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Wake {
    local: watch::Sender<()>,
    /// A notification is about to be sent, and will cover any job that is stored by now.
    #[cfg_attr(not(feature = "queue-postgres"), expect(dead_code))]
    is_announced: AtomicBool,
}

impl Store {
    /// How often an idle worker looks for jobs that woke nobody.
    pub(in crate::queue) fn poll_interval(&self) -> Duration {
        if self.server.is_pooled { UNANNOUNCED_POLL } else { self.database().poll_interval }
    }

    pub(in crate::queue) fn wake_signal(&self) -> watch::Receiver<()> {
        self.wake.local.subscribe()
    }

    pub(in crate::queue) fn wake_local_workers(&self) {
        self.wake.local.send_replace(());
    }

    /// Call it after the commit. Other processes are told in the background.
    pub(in crate::queue) fn wake_workers(&self) {
        self.wake_local_workers();
        match self.pool {
            #[cfg(feature = "queue-sqlite")]
            Pool::Sqlite(_) => {}
            #[cfg(feature = "queue-postgres")]
            Pool::Postgres(_) => self.announce(),
        }
    }

    #[cfg(feature = "queue-postgres")]
    fn announce(&self) {
        use std::sync::atomic::Ordering::SeqCst;

        /// Clears the flag also if the runtime ends first.
        struct Announcement(Store);

        impl Drop for Announcement {
            fn drop(&mut self) {
                self.0.wake.is_announced.store(false, SeqCst);
            }
        }

        /// At most 200 a second, whatever the rate of jobs.
        const SPACING: Duration = Duration::from_millis(5);
        if !self.wake.is_announced.swap(true, SeqCst) {
            let announcement = Announcement(self.clone());
            tokio::spawn(async move {
                tokio::time::sleep(SPACING).await;
                let store = Store { timeout: Duration::from_secs(1), ..announcement.0.clone() };
                let session = store.acquire(store.timeout).await;
                drop(announcement);
                super::postgres::notify(session?, store.timeout).await
            });
        }
    }

    /// Turns other processes' enqueues into the wake signal, where the database can tell of them.
    pub(in crate::queue) async fn relay_notifications(self) {
        match &self.pool {
            #[cfg(feature = "queue-postgres")]
            Pool::Postgres(pool) if !self.server.is_pooled => {
                drop(super::postgres::listen(pool, &self).await)
            }
            _ => {}
        }
    }
}
