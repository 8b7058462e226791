//! Numbers, times and reasons as people read them.

use std::borrow::Borrow;
use std::time::Duration;

use jiff::Timestamp;

use crate::queue::DeadReason;

pub fn number(number: impl Borrow<u64>) -> String {
    match *number.borrow() {
        small @ ..1_000 => small.to_string(),
        large => format!("{},{:03}", self::number(large / 1_000), large % 1_000),
    }
}

pub fn counted(count: impl Borrow<u64>, noun: &str) -> String {
    let count = *count.borrow();
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// Rounded down, to one unit.
pub fn roughly(span: impl Borrow<Duration>) -> String {
    match span.borrow().as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7_200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3_600),
        seconds => format!("{} days", number(seconds / 86_400)),
    }
}

/// In the largest unit that divides it.
pub fn exactly(span: Duration) -> String {
    let millis = span.as_millis();
    let units = [(3_600_000, "h"), (60_000, "min"), (1_000, "s")];
    let unit = units.into_iter().find(|(size, _)| millis % size == 0);
    let (size, name) = unit.unwrap_or((1, "ms"));
    format!("{} {name}", millis / size)
}

/// The start of a text, and whether there is more.
pub fn start_of(text: &str, characters: usize) -> (&str, bool) {
    text.char_indices().nth(characters).map_or((text, false), |(end, _)| (&text[..end], true))
}

pub fn explain(reason: impl Borrow<DeadReason>) -> &'static str {
    match reason.borrow() {
        DeadReason::NotRetriable => "its error is not retried",
        DeadReason::MaxRetries => "it used all its retries",
        DeadReason::MaxDuration => "it ran out of time to retry",
        DeadReason::MaxAfter => "it was told to wait too long",
        DeadReason::Panicked => "the task panicked",
        DeadReason::BadPayload => "its payload does not fit the task",
        DeadReason::BadOutput => "its output cannot be stored",
        DeadReason::BadStep => "one of its steps cannot be stored or read",
        DeadReason::WorkerDied => "its worker kept dying",
    }
}

/// A time of the database's, and its present.
#[derive(Clone, Copy)]
pub struct Moment {
    pub at: Timestamp,
    now: Timestamp,
}

impl Moment {
    pub fn new(at: i64, now: i64) -> Self {
        let time =
            |millis: i64| Timestamp::from_millisecond(millis.max(0)).unwrap_or(Timestamp::MAX);
        Self { at: time(at), now: time(now) }
    }

    pub fn minute(&self) -> String {
        self.at.strftime("%H:%M").to_string()
    }

    /// With its date, unless that is today's.
    pub fn clock(&self) -> String {
        let [day, today] = [self.at, self.now].map(|it| it.strftime("%F").to_string());
        self.at.strftime(if day == today { "%T UTC" } else { "%F %T UTC" }).to_string()
    }

    pub fn relative(&self) -> String {
        let ago = self.now.duration_since(self.at);
        match ago.as_secs() {
            0 => "now".to_owned(),
            1.. => format!("{} ago", roughly(ago.unsigned_abs())),
            _ => format!("in {}", roughly(ago.unsigned_abs())),
        }
    }
}
