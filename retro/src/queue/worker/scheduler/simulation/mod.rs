//! Several schedulers on one modelled queue, through seeded histories of results, crashes, pauses,
//! outages and `controls`. A scheduler is no public API, and only here does it run without a clock.

mod controls;
mod groups;

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};

use self::controls::{Controls, Task};
use super::{Event, Fetched, Move, Order, Request, Scheduler};
use crate::queue::worker::uptime::{Uptime, heartbeat, warm_up};

const TICK: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(200);
const LEASE: Duration = Duration::from_secs(2);
/// A wait for the next poll, that poll and a claim, each behind one order that was under way.
const LONGEST_IDLE: Duration = Duration::from_millis(600);
/// Clearing for a suspect, and then watching it.
const SUSPECTS_PAUSE: Duration = Duration::from_secs(4);
const FAULTS_END: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Waiting,
    Running,
    Finished,
}

struct Row {
    task: Task,
    /// Its partition or key, if its task has those.
    group: u8,
    is_urgent: bool,
    state: State,
    due_at: Duration,
    token: u64,
    lapses: u8,
    takes: Duration,
    failures_left: u8,
    is_poison: bool,
    bytes: usize,
}

#[derive(Clone, Copy)]
struct Delivery {
    task: Task,
    job: usize,
    token: u64,
    lapses: u8,
    was_due_at: Duration,
    claimed_at: Duration,
    bytes: usize,
    /// Its breaker refused it.
    put_back_until: Option<Duration>,
}

struct Worker {
    scheduler: Scheduler<Delivery>,
    concurrency: usize,
    /// With the time at which each ends.
    running: Vec<(Delivery, Duration)>,
    /// With whether each has run.
    results: Vec<(Delivery, bool)>,
    held: Vec<Delivery>,
    order: Option<(Order, usize)>,
    alarm: Option<Duration>,
    uptime: Uptime,
    next_beat: Duration,
    paused_until: Duration,
    idle_for: Duration,
    last_suspicion: Option<Duration>,
}

impl Worker {
    fn new(concurrency: usize) -> Self {
        Self {
            scheduler: Scheduler::new(concurrency, POLL, true),
            concurrency,
            running: Vec::new(),
            results: Vec::new(),
            held: Vec::new(),
            order: None,
            alarm: Some(Duration::ZERO),
            uptime: Uptime::new(LEASE),
            next_beat: Duration::ZERO,
            paused_until: Duration::ZERO,
            idle_for: Duration::ZERO,
            last_suspicion: None,
        }
    }
}

#[derive(Debug, Default)]
struct Tally {
    crashes: u32,
    suspects: u32,
    lapses: u32,
    fetched_ahead: u32,
    handed_back: u32,
    put_back: u32,
    limited: u32,
    ticks: u32,
    grouped: u32,
    grouped_ahead: u32,
    merged: u32,
}

struct World<'a> {
    rng: Rng,
    now: Duration,
    down_until: Duration,
    rows: Vec<Row>,
    controls: Controls,
    /// The deliveries of workers that were killed or paused, as a job and a token.
    excused: Vec<(usize, u64)>,
    /// Likewise, those of a partition or key that have started and not ended.
    inside: Vec<(usize, u64)>,
    tally: &'a mut Tally,
}

impl World<'_> {
    fn ticks(&mut self, most: u32) -> Duration {
        TICK * self.rng.random_range(0..most)
    }

    fn add_job(&mut self, task: Task) {
        let takes = match self.rng.random_range(0..20) {
            0 => self.ticks(120),
            1..4 => self.ticks(6),
            _ => Duration::ZERO,
        };
        let row = Row {
            task,
            group: self.rng.random_range(0..3),
            is_urgent: self.rng.random_bool(0.1),
            state: State::Waiting,
            due_at: self.ticks(3) * 20,
            token: 0,
            lapses: if self.rng.random_bool(0.03) { self.rng.random_range(1..5) } else { 0 },
            takes,
            failures_left: self.rng.random_range(0..6) / 4,
            is_poison: self.rng.random_bool(0.002),
            bytes: if self.rng.random_bool(0.1) { 7 << 20 } else { 100 },
        };
        self.rows.push(row);
    }

    fn waiting(&self, suspects: bool) -> impl Iterator<Item = (usize, &Row)> {
        let is_listed =
            move |row: &Row| row.state == State::Waiting && (row.lapses >= 3) == suspects;
        self.rows.iter().enumerate().filter(move |(_, row)| is_listed(row))
    }

    fn until_due(&self, suspects: bool) -> Option<Duration> {
        let due = self
            .waiting(suspects)
            .filter(|(job, _)| !self.is_held_back(*job, &[]))
            .filter_map(|(_, row)| Some(self.room(row.task).1?.max(row.due_at)));
        due.min().map(|at| at.saturating_sub(self.now))
    }

    fn room(&self, task: Task) -> (usize, Option<Duration>) {
        let is_counted = |row: &&Row| row.task == task && row.state == State::Running;
        let running =
            if task == Task::FewAtOnce { self.rows.iter().filter(is_counted).count() } else { 0 };
        self.controls.room(task, running, self.now)
    }

    /// The due jobs that a claim takes, in order.
    fn choose(&self, request: Request) -> Vec<usize> {
        let due = self.waiting(request.is_for_suspect).filter(|(_, row)| row.due_at <= self.now);
        let mut due: Vec<_> =
            due.map(|(job, row)| (!row.is_urgent, row.due_at, row.token, job)).collect();
        due.sort();
        let (mut chosen, mut has_lapsed) = (Vec::<usize>::new(), false);
        for (.., job) in due {
            let Row { task, lapses, .. } = self.rows[job];
            if chosen.iter().filter(|job| self.rows[**job].task == task).count()
                >= self.room(task).0
                || self.is_held_back(job, &chosen)
            {
                continue;
            }
            has_lapsed |= lapses > 0;
            let is_ahead = chosen.len() >= request.free;
            if chosen.len() == request.most || (is_ahead && (has_lapsed || task.is_limited())) {
                break;
            }
            chosen.push(job);
        }
        chosen
    }

    fn visit_schedule(&mut self, definition: usize) {
        let is_unfinished = |row: &Row| row.task == Task::Scheduled && row.state != State::Finished;
        if self.controls.visit(definition, self.now) && !self.rows.iter().any(is_unfinished) {
            self.add_job(Task::Scheduled);
            self.tally.ticks += 1;
        }
    }

    fn crash(&mut self, worker: &mut Worker) {
        self.excused.extend(worker.held.iter().map(|held| (held.job, held.token)));
        *worker = Worker::new(worker.concurrency);
        self.tally.crashes += 1;
    }

    fn strike(&mut self, worker: &mut Worker) {
        match self.rng.random_range(0..300) {
            0 => self.crash(worker),
            1 => {
                self.excused.extend(worker.held.iter().map(|held| (held.job, held.token)));
                worker.paused_until = self.now + self.ticks(80);
            }
            2 => self.down_until = self.down_until.max(self.now + self.ticks(80)),
            3 if self.now >= self.controls.paused_until => {
                self.controls.paused_since = self.now;
                self.controls.paused_until = self.now + self.ticks(80);
            }
            4..8 => self.controls.open_until = self.now + self.ticks(80),
            _ => {}
        }
    }

    fn step(&mut self, worker: &mut Worker) {
        let now = self.now;
        let mut events = Vec::from_iter(self.beat(worker));
        events.extend(worker.order.take().map(|order| self.answer(worker, order)));
        loop {
            let ended: Vec<_>;
            (ended, worker.running) = worker.running.iter().partition(|(_, end)| *end <= now);
            for (delivery, _) in ended {
                self.inside.retain(|inside| *inside != (delivery.job, delivery.token));
                worker.results.push((delivery, true));
                events.push(Event::Ended { is_suspect: delivery.lapses >= 3 });
            }
            // Like the real one, it asks only after an event or an alarm.
            if events.is_empty() && worker.alarm.is_none_or(|at| at > now) {
                return;
            }
            events.drain(..).for_each(|event| worker.scheduler.handle(now, event));
            let mut has_moved = false;
            while let Some(order) = worker.scheduler.next_move(now) {
                has_moved = true;
                match order {
                    Move::HandBack(delivery) => worker.results.push((delivery, false)),
                    Move::Start(delivery) if self.rows[delivery.job].is_poison => {
                        return self.crash(worker);
                    }
                    Move::Start(delivery) => self.start(worker, delivery),
                }
            }
            if !has_moved {
                break;
            }
            worker.alarm = Some(now);
        }
        let batch = worker.results.len();
        worker.order = worker.scheduler.next_order(now, || batch).map(|order| (order, batch));
        worker.alarm = worker.scheduler.alarm(now);
    }

    fn start(&mut self, worker: &mut Worker, mut delivery: Delivery) {
        let Controls { paused_since, paused_until, open_until, .. } = self.controls;
        let mut takes = self.rows[delivery.job].takes;
        if delivery.task == Task::Guarded && self.now < open_until {
            (delivery.put_back_until, takes) = (Some(open_until + self.ticks(10)), Duration::ZERO);
        }
        worker.running.push((delivery, self.now + takes));
        self.enter_group(delivery);
        let is_paused = (paused_since + Duration::from_secs(1)..paused_until).contains(&self.now);
        assert!(delivery.task != Task::Pausing || !is_paused, "started while paused");
        let is_excused = self.excused.contains(&(delivery.job, delivery.token));
        assert!(
            !delivery.task.is_limited() || delivery.claimed_at == self.now || is_excused,
            "a limited job waited"
        );
        self.tally.limited += u32::from(delivery.task.is_limited());
        assert!(worker.running.len() <= worker.concurrency, "over its concurrency");
        assert!(self.now - delivery.claimed_at <= Duration::from_millis(250), "started late");
        let suspects = worker.running.iter().filter(|(running, _)| running.lapses >= 3);
        assert!(suspects.count() <= 1, "two suspects at once");
        let is_last =
            |(running, _): &(Delivery, _)| running.lapses == 4 && running.job != delivery.job;
        assert!(!worker.running.iter().any(is_last), "started beside a last chance");
        self.tally.suspects += u32::from(delivery.lapses >= 3);
    }

    /// Renews, and reaps when the uptime allows.
    fn beat(&mut self, worker: &mut Worker) -> Option<Event<Delivery>> {
        if self.now < worker.next_beat {
            return None;
        } else if self.now < self.down_until {
            worker.uptime.failed();
            worker.next_beat = self.now + self.ticks(10);
            return None;
        }
        worker.next_beat = self.now + heartbeat(LEASE);
        for held in &worker.held {
            if self.rows[held.job].token == held.token {
                self.rows[held.job].due_at = self.now + LEASE;
            }
        }
        let may_reap = worker.uptime.succeeded(self.now) >= warm_up(LEASE);
        for (job, row) in self.rows.iter_mut().enumerate().filter(|_| may_reap) {
            if row.state == State::Running && row.due_at <= self.now {
                assert!(self.excused.contains(&(job, row.token)), "reaped from a healthy worker");
                (row.token, row.lapses) = (row.token + 1, row.lapses + 1);
                row.state = if row.lapses == 5 { State::Finished } else { State::Waiting };
                self.tally.lapses += 1;
            }
        }
        Some(Event::Renewed)
    }

    fn answer(&mut self, worker: &mut Worker, (order, batch): (Order, usize)) -> Event<Delivery> {
        let request = match order {
            Order::Poll if self.now < self.down_until => return Event::PollFailed,
            Order::Poll => {
                return Event::Polled {
                    ordinary: self.until_due(false),
                    suspect: self.until_due(true),
                };
            }
            _ if self.now < self.down_until => {
                return Event::Exchanged { claimed: None, recorded: 0 };
            }
            Order::Exchange(request) => request,
        };
        for (delivery, has_run) in worker.results.drain(..batch) {
            worker.held.retain(|held| (held.job, held.token) != (delivery.job, delivery.token));
            self.settle(delivery, has_run);
        }
        let (due, mut bytes_ahead) = (self.choose(request), 0);
        let take = |(position, job): (usize, usize)| {
            self.merge_into(job);
            let row = &mut self.rows[job];
            let was_due_at = row.due_at;
            (row.state, row.token, row.due_at) = (State::Running, row.token + 1, self.now + LEASE);
            let Row { task, token, lapses, bytes, .. } = *row;
            let claimed_at = self.now;
            let job = Delivery {
                task,
                job,
                token,
                lapses,
                was_due_at,
                claimed_at,
                bytes,
                put_back_until: None,
            };
            self.controls.claims.extend((task == Task::FewInASpan).then_some(claimed_at));
            worker.held.push(job);
            bytes_ahead += if position < request.free { 0 } else { bytes };
            self.tally.fetched_ahead += u32::from(position >= request.free);
            Fetched {
                job,
                bytes,
                is_startable: bytes_ahead <= request.bytes_ahead,
                has_lapsed: lapses > 0,
                is_suspect: lapses >= 3,
                is_last_chance: lapses == 4,
            }
        };
        Event::Exchanged {
            claimed: Some(due.into_iter().enumerate().map(take).collect()),
            recorded: batch,
        }
    }

    fn settle(&mut self, delivery: Delivery, has_run: bool) {
        let retry_at = self.now + self.ticks(10);
        let row = &mut self.rows[delivery.job];
        if row.token != delivery.token {
            return;
        }
        row.token += 1;
        if !has_run {
            self.tally.handed_back += 1;
            (row.state, row.due_at) = (State::Waiting, delivery.was_due_at);
        } else if let Some(until) = delivery.put_back_until {
            self.tally.put_back += 1;
            (row.state, row.due_at) = (State::Waiting, until);
        } else if row.failures_left > 0 {
            (row.state, row.due_at, row.lapses) = (State::Waiting, retry_at, 0);
            row.failures_left -= 1;
        } else {
            row.state = State::Finished;
        }
    }

    /// What is held ahead is small, has never lapsed, and does not stay.
    fn check_is_fair(&self, worker: &Worker) {
        let waiting = || worker.scheduler.waiting.iter().map(|(fetched, _)| fetched.job);
        assert!(waiting().all(|job| job.lapses == 0), "a lapsed job is held ahead");
        assert!(waiting().all(|job| !job.task.is_limited()), "a limited job is held ahead");
        assert!(
            waiting().all(|job| self.now - job.claimed_at < Duration::from_millis(250)),
            "held too long"
        );
        assert!(waiting().map(|job| job.bytes).sum::<usize>() <= 16 << 20, "too many bytes held");
        let is_stuck = worker.order.is_none() && worker.results.iter().any(|(_, has_run)| !has_run);
        assert!(!is_stuck || !worker.scheduler.waiting.is_empty(), "a hand-back is not sent");
    }

    /// No due job waits while a slot is free, a suspect's short pause aside.
    fn check_is_busy(&self, worker: &mut Worker) {
        let is_due = |suspects| self.until_due(suspects) == Some(Duration::ZERO);
        let lapses = || worker.running.iter().map(|(running, _)| running.lapses);
        if is_due(true) || lapses().any(|lapses| lapses >= 3) {
            worker.last_suspicion = Some(self.now);
        }
        let is_excused =
            self.now < self.down_until + heartbeat(LEASE) || lapses().any(|lapses| lapses == 4);
        let has_just_claimed = worker.held.iter().any(|held| held.claimed_at == self.now);
        let is_idle = worker.running.len() < worker.concurrency && !has_just_claimed;
        let could_run = is_due(false) || (is_due(true) && lapses().all(|lapses| lapses < 3));
        worker.idle_for = if is_idle && could_run && !is_excused {
            worker.idle_for + TICK
        } else {
            Duration::ZERO
        };
        let suspects_are_near =
            worker.last_suspicion.is_some_and(|at| self.now - at <= worker.idle_for + POLL);
        let allowed = LONGEST_IDLE + SUSPECTS_PAUSE * u32::from(suspects_are_near);
        assert!(worker.idle_for <= allowed, "idle for {:?} at {:?}", worker.idle_for, self.now);
    }
}

fn play(seed: u64, tally: &mut Tally) {
    let (rng, now) = (Rng::seed_from_u64(seed), Duration::ZERO);
    let mut world = World {
        rng,
        now,
        down_until: now,
        rows: Vec::new(),
        controls: Controls::default(),
        excused: Vec::new(),
        inside: Vec::new(),
        tally,
    };
    // Some histories use no control, and some only partitions and keys.
    let tasks = [&Task::ENQUEUED[..1], &Task::ENQUEUED[..5], &Task::ENQUEUED[5..], &Task::ENQUEUED]
        [seed as usize % 4];
    for _ in 0..world.rng.random_range(1..40) {
        let task = tasks[world.rng.random_range(0..tasks.len())];
        world.add_job(task);
    }
    let count = world.rng.random_range(1..4);
    let mut workers: Vec<Worker> =
        (0..count).map(|_| Worker::new(world.rng.random_range(1..5))).collect();
    while world.rows.iter().any(|row| row.state != State::Finished) {
        assert!(world.now < Duration::from_secs(300), "a job never ended");
        for (number, worker) in workers.iter_mut().enumerate() {
            if world.now < FAULTS_END {
                world.strike(worker);
            }
            if world.now >= worker.paused_until {
                if tasks.len() > 1 && (world.down_until..FAULTS_END).contains(&world.now) {
                    world.visit_schedule(number % 2);
                }
                world.step(worker);
                world.check_is_busy(worker);
                world.check_is_fair(worker);
            }
        }
        world.now += TICK;
    }
}

#[test]
fn every_history_ends_every_job_within_the_limits() {
    let mut tally = Tally::default();
    for seed in 0..2_000 {
        let played =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| play(seed, &mut tally)));
        assert!(played.is_ok(), "seed {seed}");
    }
    assert!(
        [tally.crashes, tally.suspects, tally.lapses, tally.fetched_ahead, tally.handed_back]
            .iter()
            .chain(&[tally.put_back, tally.limited, tally.ticks, tally.grouped, tally.merged])
            .all(|count| *count > 500)
            && tally.grouped_ahead > 20,
        "{tally:?}"
    );
}
