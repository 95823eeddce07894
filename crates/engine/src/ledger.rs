//! Everything that a run adds up. It is one flat list of whole numbers, so that skipping a period
//! of a steady loop is one multiplication, and exact.

use windtunnel_base::Id;
use windtunnel_graph::OpId;
use windtunnel_runtime::PlanId;

/// Times are in picoseconds, summed over devices.
#[derive(Clone, Copy, Debug)]
pub enum Account {
    Compute,
    ExposedCommunication,
    /// Completions on representatives, skipped ones included.
    Steps,
    /// Runs of an operation, summed over devices.
    Runs(OpId),
    /// The time for which it was under way.
    Busy(OpId),
    /// The part of `Compute` or `ExposedCommunication` that is put down to it.
    Charged(OpId),
    /// Members that finished a call, summed over the representatives of its seats.
    Finishes(PlanId),
}

#[derive(Clone)]
pub struct Ledger {
    sums: Vec<u128>,
    first_plan: usize,
}

impl Ledger {
    pub fn new(ops: usize, plans: usize) -> Self {
        Self { sums: vec![0; 3 + 3 * ops + plans], first_plan: 3 + 3 * ops }
    }

    #[inline]
    fn index(&self, account: Account) -> usize {
        match account {
            Account::Compute => 0,
            Account::ExposedCommunication => 1,
            Account::Steps => 2,
            Account::Runs(op) => 3 + 3 * op.index(),
            Account::Busy(op) => 4 + 3 * op.index(),
            Account::Charged(op) => 5 + 3 * op.index(),
            Account::Finishes(plan) => self.first_plan + plan.index(),
        }
    }

    #[inline]
    pub fn add(&mut self, account: Account, amount: u64, devices: u32) {
        let index = self.index(account);
        self.sums[index] = self.sums[index].saturating_add(u128::from(amount) * u128::from(devices));
    }

    pub fn get(&self, account: Account) -> u128 {
        self.sums[self.index(account)]
    }

    pub fn size(&self) -> usize {
        self.sums.len()
    }

    /// Adds what was added since `earlier`, `repeats` more times.
    pub fn repeat_since(&mut self, earlier: &Self, repeats: u64) {
        for (sum, before) in self.sums.iter_mut().zip(&earlier.sums) {
            *sum = sum.saturating_add((*sum - before).saturating_mul(repeats.into()));
        }
    }
}
