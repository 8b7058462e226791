//! The modelled queue's partitions and keys, and what real starts must show of them.

use super::controls::Task;
use super::{Delivery, Row, State, World};

impl World<'_> {
    /// The other unfinished jobs of a job's partition or key.
    fn group_of(&self, job: usize) -> impl Iterator<Item = (usize, &Row)> {
        let Row { task, group, .. } = self.rows[job];
        let is_member =
            move |row: &Row| (row.task, row.group) == (task, group) && row.state != State::Finished;
        self.rows.iter().enumerate().filter(move |(other, row)| *other != job && is_member(row))
    }

    /// `chosen` are about to be claimed with it.
    pub(super) fn is_held_back(&self, job: usize, chosen: &[usize]) -> bool {
        let task = self.rows[job].task;
        let Some(most) = task.most_of_a_group() else { return false };
        let has_place =
            |(other, row): &(usize, &Row)| row.state == State::Running || chosen.contains(other);
        let goes_first = |(other, row): (usize, &Row)| match task {
            Task::Ordered => other < job,
            Task::Coalescing => row.token > 0 && row.due_at > self.now,
            _ => false,
        };
        self.group_of(job).filter(has_place).count() >= most || self.group_of(job).any(goes_first)
    }

    /// A claimed job stands for the others of its key.
    pub(super) fn merge_into(&mut self, job: usize) {
        if self.rows[job].task == Task::Coalescing {
            for other in self.group_of(job).map(|(other, _)| other).collect::<Vec<_>>() {
                self.rows[other].state = State::Finished;
                self.tally.merged += 1;
            }
        }
    }

    /// A job may wait in a worker before it starts, and go back, which must not break its group's promise.
    pub(super) fn enter_group(&mut self, delivery: Delivery) {
        let Delivery { task, job, token, .. } = delivery;
        let Some(most) = task.most_of_a_group().filter(|_| !self.excused.contains(&(job, token)))
        else {
            return;
        };
        self.inside.retain(|inside| !self.excused.contains(inside));
        let beside =
            self.group_of(job).filter(|(other, row)| self.inside.contains(&(*other, row.token)));
        assert!(beside.count() < most, "over its group's limit");
        let is_first = self.group_of(job).all(|(other, _)| other > job);
        assert!(task != Task::Ordered || is_first, "out of order");
        self.inside.push((job, token));
        self.tally.grouped += 1;
        self.tally.grouped_ahead += u32::from(delivery.claimed_at < self.now);
    }
}
