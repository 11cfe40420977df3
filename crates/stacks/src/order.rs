//! What must wait for what.

use std::collections::{BTreeMap, BTreeSet};

use crate::types::{self, Type};

const PROVIDER_TRAP: [&str; 3] = [types::CLUSTER, types::PROVIDER, types::GROUP];

/// A resource's logical id, its type and the logical ids that it refers to. Ids may repeat.
pub type Subject<'a> = (&'a str, &'a str, &'a BTreeSet<String>);

/// The subjects are its first nodes. Any others stand between types, and need no work.
pub struct Order {
    /// For each node, those that wait for it.
    followers: Vec<Vec<usize>>,
    waits: Vec<usize>,
    ready: Vec<usize>,
    is_taken: Vec<bool>,
    subjects: usize,
}

impl Order {
    pub fn of_creation(subjects: &[Subject<'_>]) -> Self {
        Self::new(with_preferences(subjects, followers(subjects, |_, _| true)), subjects.len())
    }

    /// A cluster waits for its hosts to go, so their group must not wait for the cluster or its providers.
    pub fn of_deletion(subjects: &[Subject<'_>]) -> Self {
        let holds = |holder: &str, held: &str| {
            held != types::GROUP || !PROVIDER_TRAP[..2].contains(&holder)
        };
        let forwards = with_preferences(subjects, followers(subjects, holds));
        let mut backwards = vec![Vec::new(); forwards.len()];
        for (first, all) in forwards.iter().enumerate() {
            all.iter().for_each(|second| backwards[*second].push(first));
        }
        Self::new(backwards, subjects.len())
    }

    fn new(followers: Vec<Vec<usize>>, subjects: usize) -> Self {
        let mut waits = vec![0; followers.len()];
        followers.iter().flatten().for_each(|it| waits[*it] += 1);
        let ready = (0..waits.len()).rev().filter(|it| waits[*it] == 0).collect();
        Self { is_taken: vec![false; waits.len()], followers, waits, ready, subjects }
    }

    /// A subject that waits for nothing.
    pub fn take(&mut self) -> Option<usize> {
        while let Some(node) = self.ready.pop() {
            match (std::mem::replace(&mut self.is_taken[node], true), node < self.subjects) {
                (true, _) => {}
                (false, true) => return Some(node),
                (false, false) => self.finish(node),
            }
        }
        None
    }

    /// Any that is left. What two templates left behind can refer to each other.
    pub fn force(&mut self) -> bool {
        self.ready.extend(self.is_taken.iter().position(|it| !it));
        !self.ready.is_empty()
    }

    pub fn finish(&mut self, node: usize) {
        for follower in &self.followers[node] {
            self.waits[*follower] -= 1;
            self.ready.extend((self.waits[*follower] == 0).then_some(follower));
        }
    }

    /// Leaves out what is on a cycle, or waits for one.
    pub fn sequence(mut self) -> Vec<usize> {
        std::iter::from_fn(|| self.take().inspect(|it| self.finish(*it))).collect()
    }
}

fn followers(subjects: &[Subject<'_>], counts: impl Fn(&str, &str) -> bool) -> Vec<Vec<usize>> {
    let mut named = BTreeMap::<_, Vec<_>>::new();
    subjects.iter().enumerate().for_each(|(at, it)| named.entry(it.0).or_default().push(at));
    let mut followers = vec![Vec::new(); subjects.len()];
    for (second, (_, kind, needs)) in subjects.iter().enumerate() {
        let firsts = needs.iter().filter_map(|it| named.get(&**it)).flatten();
        firsts
            .filter(|it| counts(kind, subjects[**it].1))
            .for_each(|it| followers[*it].push(second));
    }
    followers
}

/// Adds each type's `after`, wherever the template does not ask for the opposite.
fn with_preferences(subjects: &[Subject<'_>], mut followers: Vec<Vec<usize>>) -> Vec<Vec<usize>> {
    let of = |wanted: &dyn Fn(&str) -> bool| {
        Vec::from_iter((0..subjects.len()).filter(|it| wanted(subjects[*it].1)))
    };
    for Type { name, after, .. } in types::all().filter(|it| !it.after.is_empty()) {
        let own = of(&|kind| kind == *name);
        let (mut is_later, mut unseen) = (vec![false; followers.len()], own.clone());
        while let Some(node) = unseen.pop() {
            if !std::mem::replace(&mut is_later[node], true) {
                unseen.extend(&followers[node]);
            }
        }
        let between = followers.len();
        followers.push(own);
        let firsts = of(&|kind| after.contains(&kind));
        firsts.into_iter().filter(|it| !is_later[*it]).for_each(|it| followers[it].push(between));
    }
    followers
}

/// Each as a path on which every subject needs the next, and the last needs the first.
pub fn cycles(subjects: &[Subject<'_>]) -> Vec<Vec<usize>> {
    let mut is_seen = vec![false; subjects.len()];
    Order::new(followers(subjects, |_, _| true), subjects.len())
        .sequence()
        .into_iter()
        .for_each(|it| is_seen[it] = true);
    let stuck = BTreeMap::from_iter(
        (0..subjects.len()).filter(|it| !is_seen[*it]).map(|it| (subjects[it].0, it)),
    );
    let mut cycles = Vec::new();
    for start in stuck.values() {
        let (mut path, mut next) = (Vec::new(), Some(*start));
        while let Some(node) = next.filter(|it| !std::mem::replace(&mut is_seen[*it], true)) {
            path.push(node);
            next = subjects[node].2.iter().find_map(|it| stuck.get(&**it)).copied();
        }
        cycles.extend(path.iter().position(|it| Some(*it) == next).map(|at| path.split_off(at)));
    }
    cycles
}

pub fn is_provider_trap(subjects: &[Subject<'_>], cycle: &[usize]) -> bool {
    PROVIDER_TRAP.iter().all(|kind| cycle.iter().any(|it| subjects[*it].1 == *kind))
}
