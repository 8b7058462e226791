//! Claiming jobs. Tasks with due jobs take turns, `High` jobs first.
//!
//! A claim goes in rounds. Each picks the lanes whose turn it is (`turns`), learns what their limits
//! leave (`limits`), locks candidates (`candidates`, `partitions`), lets each `coalesce` key run once
//! (`keys`), and takes the rest.

mod candidates;
mod keys;
pub(super) mod limits;
mod parking;
pub(super) mod partitions;
pub(super) mod survey;
mod turns;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use self::candidates::Wanted;
use self::turns::{Lane, LaneKey};
pub use self::turns::{NextDue, Turns};
use super::transaction::Transaction;
use super::{Claimed, Store, lane};
use crate::queue::store::error::StoreResult;

/// A claim that is still short after this many rounds leaves the rest to the next one.
const ROUNDS: usize = 4;
/// How long a suspect that a limit or an order holds back is left alone.
const SUSPECT_REST: Duration = Duration::from_secs(1);

/// What to claim.
pub struct Claim {
    pub kind: ClaimKind,
    pub most: usize,
    /// This many can start at once. The others are fetched ahead, which ends at the first job that has
    /// lapsed or whose start a limit times.
    pub free: usize,
    /// What the jobs that are fetched ahead may hold together.
    pub bytes_ahead: usize,
    pub delivery: i64,
}

pub enum ClaimKind {
    Ordinary,
    Suspect,
    /// Only these jobs, which the worker's running ones are waiting for.
    Awaited(Vec<i64>),
}

/// A claim in progress.
pub(super) struct Claiming<'a, 't> {
    transaction: &'a mut Transaction<'t>,
    store: &'a Store,
    turns: &'a mut Turns,
    claim: &'a Claim,
    jobs: Vec<Claimed>,
    is_over: bool,
}

/// A lane's locked candidates.
struct Offer {
    key: LaneKey,
    jobs: Vec<Claimed>,
    /// The lane's state if they are all taken.
    afterwards: Lane,
}

impl<'a, 't> Claiming<'a, 't> {
    pub fn new(
        transaction: &'a mut Transaction<'t>,
        store: &'a Store,
        turns: &'a mut Turns,
        claim: &'a Claim,
    ) -> Self {
        Self { transaction, store, turns, claim, jobs: Vec::new(), is_over: false }
    }

    pub async fn run(mut self) -> StoreResult<Vec<Claimed>> {
        match &self.claim.kind {
            _ if self.claim.most == 0 => {}
            ClaimKind::Awaited(ids) => self.claim_awaited(ids).await?,
            ClaimKind::Suspect => self.claim_suspect().await?,
            ClaimKind::Ordinary => {
                if self.turns.needs_survey() {
                    self.transaction.survey(self.turns).await?;
                }
                for _ in 0..ROUNDS {
                    let lanes = self.turns.next_lanes(false, self.claim.most - self.jobs.len());
                    if lanes.is_empty() || self.is_over {
                        break;
                    }
                    self.round(lanes).await?;
                }
            }
        }
        Ok(self.jobs)
    }

    async fn round(&mut self, mut lanes: Vec<LaneKey>) -> StoreResult<()> {
        // Counted before any lane is left out, or the others would fetch ahead past its turn.
        let wanted = self.jobs_wanted(&lanes);
        // Reading a lane that can get no slot would only lock its jobs.
        lanes.truncate(wanted);
        let mut rooms = self.rooms(lanes.iter().map(|key| key.task)).await?;
        self.sort_into_partitions(&mut lanes, &mut rooms).await?;
        lanes.retain(|key| rooms[&key.task] > 0);

        let share = wanted.div_ceil(lanes.len().max(1));
        let mut draw = |key: &LaneKey| {
            let room = rooms.entry(key.task).or_default();
            let jobs = share.min(*room);
            *room -= jobs;
            (jobs > 0).then_some((*key, jobs))
        };
        let shares: Vec<(LaneKey, usize)> = lanes.iter().filter_map(&mut draw).collect();
        let offers = self.offers(&shares).await?;
        let jobs = self.accept(offers);
        self.take(jobs).await
    }

    fn jobs_wanted(&self, lanes: &[LaneKey]) -> usize {
        let wanted = self.claim.most - self.jobs.len();
        if lanes.iter().all(|key| self.turns.tasks[key.task].may_fetch_ahead()) {
            return wanted;
        }
        // One more than there are slots for shows whether fetching ahead must stop.
        wanted.min(self.claim.free.saturating_sub(self.jobs.len()) + 1)
    }

    /// In the order of `shares`.
    async fn offers(&mut self, shares: &[(LaneKey, usize)]) -> StoreResult<Vec<Offer>> {
        let plain = shares.iter().filter(|(key, _)| key.lane != lane::PARTITION);
        let plain: Vec<_> =
            plain.enumerate().map(|(place, &(key, jobs))| self.wanted(place, key, jobs)).collect();
        let mut found = self.first_in_lanes(&plain).await?.into_iter();
        let mut offers = Vec::new();
        for &(key, share) in shares {
            if key.lane == lane::PARTITION {
                offers.push(self.offer_of_partitions(key, share).await?);
                continue;
            }
            let (jobs, mut afterwards) =
                (found.next().unwrap_or_default(), self.turns.lane(key).clone());
            afterwards.position = jobs.last().map_or(afterwards.position, position_after);
            if jobs.len() < share {
                afterwards.due = self.turns.when_empty();
            }
            offers.push(Offer { key, jobs, afterwards });
        }
        Ok(offers)
    }

    fn wanted(&mut self, place: usize, key: LaneKey, jobs: usize) -> Wanted {
        let ((due_at, id), task) = (self.turns.lane(key).position, self.turns.tasks[key.task].name);
        Wanted { place, task, lane: key.lane, priority: key.priority, due_at, id, jobs }
    }

    /// Takes a job from each offer in turn, for as long as the claim has room, and moves the lanes on.
    fn accept(&mut self, offers: Vec<Offer>) -> Vec<Claimed> {
        let mut bytes_ahead: usize =
            self.jobs.iter().skip(self.claim.free).map(|job| job.bytes).sum();
        let (mut lanes, mut lists) = (Vec::new(), Vec::new());
        for (place, Offer { key, jobs, afterwards }) in offers.into_iter().enumerate() {
            lanes.push((key, jobs.len(), afterwards));
            lists.push(jobs.into_iter().map(|job| (place, job)).collect());
        }
        let mut accepted = Vec::new();
        for (place, job) in in_turns(lists) {
            let count = self.jobs.len() + accepted.len();
            let may_wait = job.lapses == 0 && self.turns.tasks[job.task_index].may_fetch_ahead();
            bytes_ahead += if count < self.claim.free { 0 } else { job.bytes };
            let fits =
                count < self.claim.free || (may_wait && bytes_ahead <= self.claim.bytes_ahead);
            if !fits || count == self.claim.most {
                self.is_over = true;
                break;
            }
            let (key, left, _) = &mut lanes[place];
            *left -= 1;
            let lane = self.turns.lane(*key);
            lane.position = position_after(&job);
            lane.walk.after = job.partition.clone().unwrap_or_default();
            self.turns.end_turn(*key);
            accepted.push(job);
        }
        for (key, _, afterwards) in lanes.into_iter().filter(|(_, left, _)| *left == 0) {
            let lane = self.turns.lane(key);
            (lane.due, lane.rests_until) = (afterwards.due, afterwards.rests_until);
            (lane.position, lane.walk) = (afterwards.position, afterwards.walk);
        }
        accepted
    }

    async fn claim_suspect(&mut self) -> StoreResult<()> {
        self.transaction.survey(self.turns).await?;
        let Some(&key) = self.turns.next_lanes(true, 1).first() else { return Ok(()) };
        let wanted = [self.wanted(0, key, 1)];
        let found = self.first_in_lanes(&wanted).await?;
        let ids: Vec<i64> = found.iter().flatten().map(|job| job.id.into()).collect();
        self.claim_by_id(&ids, |_| true).await?;
        self.turns.end_turn(key);
        if self.jobs.is_empty() && !ids.is_empty() {
            self.turns.lane(key).rests_until = Some(Instant::now() + SUSPECT_REST);
        }
        self.turns.forget_positions();
        Ok(())
    }

    async fn claim_awaited(&mut self, ids: &[i64]) -> StoreResult<()> {
        self.claim_by_id(ids, |job| !job.is_suspect()).await
    }

    /// Takes those of these jobs that are due, and that every limit and order allows.
    async fn claim_by_id(
        &mut self,
        ids: &[i64],
        is_wanted: fn(&Claimed) -> bool,
    ) -> StoreResult<()> {
        let tasks: Vec<usize> = self.by_id(ids).await?.iter().map(|job| job.task_index).collect();
        let mut rooms: HashMap<usize, usize> = self.rooms(tasks).await?;
        self.assign_partitions(&mut rooms).await?;
        // Read again, as some may only now have got their partition.
        let mut jobs = self.by_id(ids).await?;
        jobs.retain(|job| job.due_at <= job.claimed_at && is_wanted(job));
        let mut jobs = self.allowed_by_partitions(jobs).await?;
        jobs.retain(|job| {
            let room = rooms.entry(job.task_index).or_default();
            room.checked_sub(1).map(|left| *room = left).is_some()
        });
        jobs.truncate(self.claim.most);
        self.take(jobs).await
    }
}

fn position_after(job: &Claimed) -> (i64, i64) {
    (job.due_at, i64::from(job.id) + 1)
}

/// The first of each list, then the second of each, and so on.
fn in_turns<T>(lists: Vec<Vec<T>>) -> Vec<T> {
    let mut ranked: Vec<_> =
        lists.into_iter().flat_map(|list| list.into_iter().enumerate()).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, item)| item).collect()
}
