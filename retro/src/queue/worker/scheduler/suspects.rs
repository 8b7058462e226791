//! Keeps a job that has lost three workers apart from the others, without stopping them for long.
//!
//! If it is what kills workers, it should take no other job along. If it is not, no other job
//! should take it along.

use std::time::Duration;

/// How long the worker waits for its attempts to end, and then how long it watches the suspect.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Suspects {
    stage: Stage,
    is_running: bool,
    /// Between two suspects the others get one claim, and as much time as they lost.
    owes_turn: bool,
    not_before: Duration,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Open,
    Clearing {
        since: Duration,
    },
    /// On its last chance it is watched to its end.
    Watching {
        paused_since: Duration,
        until: Option<Duration>,
    },
}

impl Suspects {
    /// Says whether a suspect is due that only the others' turn keeps waiting.
    pub fn polled(&mut self, now: Duration, is_due: bool) -> bool {
        match self.stage {
            Stage::Open if is_due && !self.is_running => {
                if self.owes_turn || now < self.not_before {
                    return true;
                }
                self.stage = Stage::Clearing { since: now };
            }
            Stage::Clearing { .. } if !is_due => self.stage = Stage::Open,
            _ => {}
        }
        false
    }

    /// `None` if another worker was quicker.
    pub fn claimed(&mut self, now: Duration, is_last_chance: Option<bool>) {
        match (self.stage, is_last_chance) {
            (Stage::Clearing { since }, Some(is_last)) => {
                self.is_running = true;
                let until = (!is_last).then(|| now + PAUSE);
                self.stage = Stage::Watching { paused_since: since, until };
            }
            _ => self.reopen(now),
        }
    }

    pub fn ended(&mut self, now: Duration) {
        self.is_running = false;
        self.reopen(now);
    }

    pub fn advance(&mut self, now: Duration) {
        if matches!(self.stage, Stage::Watching { until: Some(until), .. } if now >= until) {
            self.reopen(now);
        }
    }

    fn reopen(&mut self, now: Duration) {
        if let Stage::Clearing { since } | Stage::Watching { paused_since: since, .. } = self.stage
        {
            (self.owes_turn, self.not_before) = (true, now + (now - since).min(PAUSE));
        }
        self.stage = Stage::Open;
    }

    pub fn others_had_a_turn(&mut self) {
        self.owes_turn = false;
    }

    pub fn owes_turn(&self) -> bool {
        self.owes_turn
    }

    pub fn holds_others_back(&self) -> bool {
        !matches!(self.stage, Stage::Open)
    }

    pub fn may_start(&self, now: Duration, others: usize) -> bool {
        matches!(self.stage, Stage::Clearing { since } if others == 0 || now >= since + PAUSE)
    }

    pub fn alarm(&self) -> Option<Duration> {
        match self.stage {
            Stage::Open => None,
            Stage::Clearing { since } => Some(since + PAUSE),
            Stage::Watching { until, .. } => until,
        }
    }
}
