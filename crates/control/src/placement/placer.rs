//! Places several identical tasks, exactly, with one pass over the hosts.
//!
//! A host's rank is its score under each strategy in turn, and the least wins. Placing a task
//! changes the scores of its own host and, under a spread by attribute, of every host with the same
//! value. So hosts that agree on all such attributes share a heap, in which their order is stable,
//! and a pick compares only the top of each heap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use model::InstanceId;
use model::placement::{Criterion, MOST_STRATEGIES};

use super::fleet::Fleet;
use super::{Demand, Explanation, Failure};
use crate::Tx;
use crate::clusters::ClusterId;

/// How many tasks each host has of those that a spread balances.
pub type Peers = BTreeMap<InstanceId, u32>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    scores: [u32; MOST_STRATEGIES],
    load: (u32, u32),
    slot: usize,
}

pub struct Placer {
    cluster: ClusterId,
    heaps: Vec<BinaryHeap<Reverse<Rank>>>,
    /// What each heap lacks until a second pick. A lone task needs only the least of each.
    unsorted: Vec<Vec<Reverse<Rank>>>,
    /// By slot.
    peers: Vec<u32>,
    /// For each spread by attribute: its place among the strategies, and the peers of each value.
    tallies: Vec<(usize, String, Vec<u32>)>,
    /// The heap and the slot of the last pick, which must be judged again.
    picked: Option<(usize, usize)>,
    failure: Option<Failure>,
}

impl Placer {
    /// With no `peers`, a spread balances the tasks of the demand's group.
    pub fn new(
        tx: &mut Tx<'_>,
        cluster: ClusterId,
        demand: &Demand,
        peers: Option<&Peers>,
    ) -> Self {
        let cluster = super::home(tx, cluster, demand);
        let fleet = tx.fleets.fleet(cluster);
        let mut fitting = fleet.registered.clone();
        demand.filters.iter().for_each(|filter| filter.narrow(fleet, &mut fitting));

        let criteria: Vec<_> = demand.criteria().collect();
        let attributes =
            criteria.iter().enumerate().filter_map(|(level, criterion)| match criterion {
                Criterion::PeersByAttribute(name) => Some((level, *name)),
                _ => None,
            });
        fleet.prepare_columns(attributes.clone().map(|(_, name)| name));
        let peers = peers_by_slot(fleet, demand, peers);
        let tallies = attributes.clone().map(|(level, name)| {
            let column = fleet.column(name);
            let mut tally = vec![0; column.values()];
            column.value_of.iter().zip(&peers).for_each(|(value, count)| tally[*value] += count);
            (level, name.to_owned(), tally)
        });
        let tallies = tallies.collect();

        let slots: Vec<_> = fitting.ones().collect();
        let (cell_of, cells) = cells(fleet, &slots, attributes.map(|(_, name)| name));
        let mut unsorted =
            Vec::from_iter((0..cells).map(|_| Vec::with_capacity(slots.len().div_ceil(cells))));
        for (&slot, cell) in slots.iter().zip(cell_of) {
            unsorted[cell].push(Reverse(rank(fleet, &criteria, &peers, slot, tx.rng)));
        }
        let least = |ranks: &mut Vec<_>| {
            let at = ranks.iter().enumerate().max_by_key(|(_, rank)| *rank).map(|(at, _)| at);
            BinaryHeap::from_iter(at.map(|at| ranks.swap_remove(at)))
        };
        let heaps = unsorted.iter_mut().map(least).collect();
        Self { cluster, heaps, unsorted, peers, tallies, picked: None, failure: None }
    }

    /// The caller starts the task there before it asks again.
    pub fn next(&mut self, tx: &mut Tx<'_>, demand: &Demand) -> Result<InstanceId, Failure> {
        let fleet = tx.fleets.fleet(self.cluster);
        if let Some((heap, slot)) = self.picked.take() {
            for (heap, rest) in self.heaps.iter_mut().zip(self.unsorted.drain(..)) {
                heap.append(&mut rest.into());
            }
            self.peers[slot] += 1;
            self.tallies
                .iter_mut()
                .for_each(|(_, name, tally)| tally[fleet.column(name).value_of[slot]] += 1);
            if demand.filters.iter().all(|filter| filter.passes(fleet, slot)) {
                let criteria: Vec<_> = demand.criteria().collect();
                self.heaps[heap].push(Reverse(rank(fleet, &criteria, &self.peers, slot, tx.rng)));
            }
        }

        let tops = self.heaps.iter().enumerate().filter_map(|(heap, ranks)| {
            let Reverse(mut top) = *ranks.peek()?;
            for (level, name, tally) in &self.tallies {
                top.scores[*level] = tally[fleet.column(name).value_of[top.slot]];
            }
            Some((top, heap))
        });
        let Some((Rank { slot, .. }, heap)) = tops.min() else {
            return Err(self
                .failure
                .get_or_insert_with(|| Explanation::of(fleet, demand).into_failure())
                .clone());
        };
        self.heaps[heap].pop();
        self.picked = Some((heap, slot));
        Ok(fleet.hosts[slot].instance.id)
    }
}

fn peers_by_slot(fleet: &Fleet, demand: &Demand, given: Option<&Peers>) -> Vec<u32> {
    let mut peers = vec![0; fleet.hosts.len()];
    let set = |(slot, count): (usize, &u32)| peers[slot] = *count;
    match given {
        Some(given) => {
            given.iter().filter_map(|(id, count)| Some((fleet.slot(*id)?, count))).for_each(set)
        }
        None if demand.criteria().next().is_none() => {}
        None => {
            let members = fleet.groups.get(&demand.group).into_iter().flatten();
            members.map(|(slot, each)| (*slot, &each.wanted)).for_each(set);
        }
    }
    peers
}

/// Numbers the combinations of the attributes' values. Gives each slot's, and how many there are.
fn cells<'a>(
    fleet: &Fleet,
    slots: &[usize],
    mut names: impl Iterator<Item = &'a str>,
) -> (Vec<usize>, usize) {
    let Some(first) = names.next().map(|name| fleet.column(name)) else {
        return (vec![0; slots.len()], 1);
    };
    let mut cell_of: Vec<_> = slots.iter().map(|&slot| first.value_of[slot]).collect();
    let mut cells = first.values();
    for column in names.map(|name| fleet.column(name)) {
        let mut numbers = BTreeMap::new();
        for (cell, &slot) in cell_of.iter_mut().zip(slots) {
            let next = numbers.len();
            *cell = *numbers.entry((*cell, column.value_of[slot])).or_insert(next);
        }
        cells = numbers.len();
    }
    (cell_of, cells)
}

/// Without the scores that its whole heap shares.
fn rank(
    fleet: &Fleet,
    criteria: &[Criterion<'_>],
    peers: &[u32],
    slot: usize,
    rng: &mut fastrand::Rng,
) -> Rank {
    let mut scores = [0; MOST_STRATEGIES];
    for (score, criterion) in scores.iter_mut().zip(criteria) {
        *score = match criterion {
            Criterion::Chance => rng.u32(..),
            Criterion::FreeCpu => fleet.free_cpu[slot],
            Criterion::FreeMemory => fleet.free_memory[slot],
            Criterion::PeersOnHost => peers[slot],
            Criterion::PeersByAttribute(_) => 0,
        };
    }
    Rank { scores, load: fleet.load[slot], slot }
}
