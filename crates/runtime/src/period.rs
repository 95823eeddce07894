//! Finds out whether the runtime has come round to an earlier state, and jumps over repeats of it.

use rustc_hash::FxHashMap;
use windtunnel_base::Id;
use windtunnel_graph::BlockId;

use crate::control::Stack;
use crate::{ClassId, MeetingId, Runtime, TaskId, TransferId};

/// A loop has begun another iteration on a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lap {
    pub class: ClassId,
    pub body: BlockId,
    pub depth: usize,
    /// Whether the loop was entered only one iteration ago.
    pub is_first: bool,
}

/// The runtime's state with its loop counters set aside, in a form that does not depend on ids.
pub struct Snapshot {
    /// The client appends its own state.
    pub words: Vec<u64>,
    stacks: Vec<Stack>,
    tasks: FxHashMap<TaskId, u64>,
    meetings: FxHashMap<MeetingId, u64>,
}

impl Snapshot {
    /// A number for the task that is equal for the like task in a like state.
    pub fn task(&self, task: TaskId) -> u64 {
        self.tasks[&task]
    }

    pub fn meeting(&self, meeting: MeetingId) -> u64 {
        self.meetings[&meeting]
    }
}

impl Runtime<'_> {
    /// About the number of words in a snapshot.
    pub fn state_size(&self) -> usize {
        let meetings = self.meetings.all.len() + self.meetings.transfers.len();
        4 * (self.devices.len() + self.tasks.len() + meetings)
    }

    /// Call only when [`Runtime::take_actions`] has nothing more.
    pub fn snapshot(&self) -> Snapshot {
        let mut tasks: Vec<_> = self.tasks.iter().collect();
        tasks.sort_unstable_by_key(|(_, task)| (task.class, task.order));
        let mut meetings: Vec<_> = self.meetings.all.iter().collect();
        meetings
            .sort_unstable_by_key(|(_, meeting)| (self.cast.plans[meeting.plan].party, meeting.tag, meeting.serial));
        let task_numbers: FxHashMap<_, _> = tasks.iter().map(|(id, _)| *id).zip(1..).collect();
        let number = |task: Option<TaskId>| task.map_or(0, |task| task_numbers[&task]);
        let mut words = vec![tasks.len() as u64, meetings.len() as u64];
        for device in self.devices.values() {
            words.extend([device.stack.0.len() as u64, number(device.blocked_on)]);
            words.extend(device.stack.0.iter().map(|frame| u64::from(frame.block.0) << 32 | u64::from(frame.index)));
        }
        for (id, task) in tasks {
            words.extend([task.class.0, task.op.0, task.waiting, task.dependents.len() as u32].map(u64::from));
            words.extend(task.dependents.iter().map(|&dependent| number(Some(dependent))));
            // Each operation's issues are written once, at the oldest. Stream tails follow from the order.
            if let Some(issues) = self.issues.get(&(task.class, task.op)).filter(|issues| issues[0] == Some(id)) {
                words.extend([issues.len() as u64].into_iter().chain(issues.iter().map(|&issue| number(issue))));
            }
        }
        for (_, meeting) in &meetings {
            words.extend([meeting.plan.index() as u64, meeting.tag as u64, (meeting.tag >> 64) as u64]);
            words.extend(meeting.seats.iter().map(|seat| number(seat.task) << 2 | seat.presence as u64));
            words.extend(meeting.nodes.values().map(|node| u64::from(node.holds) << 32 | u64::from(node.fired)));
            words.extend(meeting.edges.values().map(|edge| u64::from(edge.delivered)));
        }
        let stacks = self.devices.values().map(|device| device.stack.clone()).collect();
        Snapshot { words, stacks, tasks: task_numbers, meetings: meetings.iter().map(|(id, _)| *id).zip(0..).collect() }
    }

    /// A number for the transfer's connection, as for [`Snapshot::task`].
    pub fn connection(&self, snapshot: &Snapshot, transfer: TransferId) -> u64 {
        let (meeting, edge) = self.meetings.transfers[transfer];
        snapshot.meeting(meeting) << 32 | u64::from(edge.0)
    }

    /// Given that the words of `earlier` and of the present are equal, moves every loop on by as many
    /// repeats of that period as all of them have room for, up to `most`. Returns the repeats, and the most
    /// iterations that one device skipped.
    pub fn skip_repeats(&mut self, earlier: &Snapshot, most: u64) -> Option<(u64, u64)> {
        let (mut advances, mut repeats) = (Vec::new(), most);
        for ((class, device), before) in self.devices.iter().zip(&earlier.stacks) {
            let mut changed = device
                .stack
                .0
                .iter()
                .zip(&before.0)
                .enumerate()
                .filter(|(_, (now, then))| now.iteration != then.iteration);
            let Some((depth, (now, then))) = changed.next() else { continue };
            // An inner loop at another iteration is another state.
            if changed.next().is_some() || self.traits[now.block].varies {
                return None;
            }
            let advance = now.iteration.checked_sub(then.iteration)?;
            repeats = repeats.min((now.trips - 1 - now.iteration) / advance);
            advances.push((class, depth, advance));
        }
        let most = advances.iter().map(|&(_, _, advance)| advance * repeats).max().filter(|_| repeats > 0)?;
        for (class, depth, advance) in advances {
            self.devices[class].stack.0[depth].iteration += advance * repeats;
        }
        Some((repeats, most))
    }
}
