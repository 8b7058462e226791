//! A worker's way to its database: a connection that it keeps until that fails.

use std::time::Duration;

use super::failure::within;
use super::session::{Intent, Session};
use super::{Argument, Row, Statement, Store};

/// A connection that takes longer than this, and than the last one did, is given up on.
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Line {
    pub(super) store: Store,
    /// How long a statement may take.
    pub patience: Duration,
    role: Role,
    session: Option<Session>,
    connect_patience: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// On SQLite it takes turns on the queue's pool, which is fairer than the file's lock.
    Ordinary,
    /// It shares nothing, so that nothing in the process can hold it up.
    Isolated,
}

impl Line {
    pub fn new(store: &Store, role: Role, patience: Duration) -> Self {
        let connect_patience = store.timeout.max(CONNECT_PATIENCE);
        Self { store: store.clone(), patience, role, session: None, connect_patience }
    }

    pub async fn connect(&mut self) -> sqlx::Result<()> {
        let session = self.take().await?;
        self.keep(session);
        Ok(())
    }

    pub fn is_connected(&self) -> bool {
        self.session.is_some()
    }

    /// Whoever takes the session gives it back only after a success, so a bad one is replaced.
    pub(super) async fn take(&mut self) -> sqlx::Result<Session> {
        if let Some(session) = self.session.take() {
            return Ok(session);
        }
        let start = std::time::Instant::now();
        let session = within(self.connect_patience, self.store.dedicate(self.role)).await?;
        if session.is_dedicated() {
            self.connect_patience = CONNECT_PATIENCE.max(3 * start.elapsed());
        }
        Ok(session)
    }

    pub(super) fn keep(&mut self, session: Session) {
        self.session = Some(session).filter(Session::is_dedicated);
    }

    pub(super) async fn read(
        &mut self,
        statement: Statement,
        arguments: &[Argument<'_>],
    ) -> sqlx::Result<Vec<Row>> {
        self.run(Intent::Read, statement, arguments).await
    }

    pub(super) async fn write(
        &mut self,
        statement: Statement,
        arguments: &[Argument<'_>],
    ) -> sqlx::Result<Vec<Row>> {
        self.run(Intent::Write, statement, arguments).await
    }

    async fn run(
        &mut self,
        intent: Intent,
        statement: Statement,
        arguments: &[Argument<'_>],
    ) -> sqlx::Result<Vec<Row>> {
        let mut session = self.take().await?;
        let mut transaction = session.begin(intent, self.patience).await?;
        let rows = transaction.rows(statement, arguments).await?;
        transaction.commit().await?;
        self.keep(session);
        Ok(rows)
    }

    pub async fn close(self) {
        if let Some(session) = self.session {
            let _ = tokio::time::timeout(CONNECT_PATIENCE, session.close()).await;
        }
    }
}
