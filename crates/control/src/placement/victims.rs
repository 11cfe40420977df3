//! Which tasks a service gives up when it scales in: its strategies, run backwards.

use std::collections::BTreeMap;

use model::placement::Criterion;

use super::Demand;
use super::filter::Filter;
use crate::Tx;
use crate::tasks::Task;

/// The positions of the first `count` to go. Each task comes with its worth, and the least goes
/// first; then one that no longer meets the constraints; and of equals, the newest.
pub fn victims<W: Ord>(
    tx: &mut Tx<'_>,
    demand: &Demand,
    tasks: &[(&Task, W)],
    count: usize,
) -> Vec<usize> {
    let Some(cluster) = tasks.first().map(|(task, _)| task.host_cluster()) else {
        return Vec::new();
    };
    let fleet = tx.fleets.fleet(cluster);
    let criteria: Vec<_> = demand.criteria().collect();
    let slot = |task: &Task| fleet.slot(task.instance?);

    // Under each criterion a task is in one bin, whose score changes as tasks leave it.
    let bin = |criterion: &Criterion<'_>, task: &Task| match criterion {
        Criterion::Chance => format!("{}", task.id),
        Criterion::PeersByAttribute(name) => {
            let host = slot(task).map(|slot| &fleet.hosts[slot].instance);
            host.and_then(|host| host.attributes.get(*name).cloned()?).unwrap_or_default()
        }
        _ => format!("{:?}", task.instance),
    };
    let (mut numbers, mut scores, mut bins) = (BTreeMap::new(), Vec::<u32>::new(), Vec::new());
    for (task, _) in tasks {
        let own = criteria.iter().enumerate().map(|(level, criterion)| {
            let number = *numbers.entry((level, bin(criterion, task))).or_insert(scores.len());
            scores.resize(numbers.len(), 0);
            let free = |column: &[u32]| slot(task).map_or(0, |slot| column[slot]);
            scores[number] = match criterion {
                Criterion::Chance => tx.rng.u32(..),
                Criterion::FreeCpu => free(&fleet.free_cpu),
                Criterion::FreeMemory => free(&fleet.free_memory),
                Criterion::PeersOnHost | Criterion::PeersByAttribute(_) => scores[number] + 1,
            };
            number
        });
        bins.push(own.collect::<Vec<_>>());
    }

    let is_stray = |(task, _): &(&Task, W)| {
        let mut constraints =
            demand.filters.iter().filter(|f| matches!(f, Filter::Lasting(_)) && f.is_constraint());
        slot(task).is_some_and(|slot| constraints.any(|filter| !filter.passes(fleet, slot)))
    };
    let strays: Vec<_> = tasks.iter().map(is_stray).collect();
    let (mut left, mut victims) = ((0..tasks.len()).collect::<Vec<_>>(), Vec::new());
    for _ in 0..count {
        let own_scores = |at: usize| bins[at].iter().map(|bin| scores[*bin]);
        let worst = left.iter().enumerate().max_by(|&(_, &a), &(_, &b)| {
            (tasks[b].1.cmp(&tasks[a].1).then(strays[a].cmp(&strays[b])))
                .then_with(|| own_scores(a).cmp(own_scores(b)))
                .then_with(|| tasks[a].0.created_at.cmp(&tasks[b].0.created_at))
        });
        let Some((worst, _)) = worst else { break };
        let victim = left.swap_remove(worst);
        let freed = &tasks[victim].0.resources;
        for (&bin, criterion) in bins[victim].iter().zip(&criteria) {
            scores[bin] = match criterion {
                Criterion::FreeCpu => scores[bin].saturating_add(freed.cpu),
                Criterion::FreeMemory => scores[bin].saturating_add(freed.memory_mib),
                _ => scores[bin].saturating_sub(1),
            };
        }
        victims.push(victim);
    }
    victims
}
