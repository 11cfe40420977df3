//! Which tasks a service gives up when it scales in: its strategies, run backwards.

use std::collections::BTreeMap;

use model::placement::Criterion;
use model::{Status, TaskId};

use super::Demand;
use crate::Tx;
use crate::tasks::Task;

/// Takes `count` out of `tasks`. What is not running yet goes first, and of equals the newest.
pub fn victims(
    tx: &mut Tx<'_>,
    demand: &Demand,
    tasks: &mut Vec<&Task>,
    count: usize,
) -> Vec<TaskId> {
    let Some(cluster) = tasks.first().map(|task| task.cluster) else { return Vec::new() };
    let fleet = tx.fleets.fleet(cluster);
    let criteria: Vec<_> = demand.criteria().collect();
    let slot = |task: &Task| fleet.slot(task.instance);

    // Under each criterion a task is in one bin, whose score changes as tasks leave it.
    let bin = |criterion: &Criterion<'_>, task: &Task| match criterion {
        Criterion::Chance => format!("{}", task.id),
        Criterion::PeersByAttribute(name) => {
            let host = slot(task).map(|slot| &fleet.hosts[slot].instance);
            host.and_then(|host| host.attributes.get(*name).cloned()?).unwrap_or_default()
        }
        _ => format!("{}", task.instance),
    };
    let (mut numbers, mut scores, mut bins) = (BTreeMap::new(), Vec::<u32>::new(), Vec::new());
    for task in tasks.iter() {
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

    let mut victims = Vec::new();
    for _ in 0..count {
        let is_pending = |at: usize| tasks[at].status == Status::Pending;
        let own_scores = |at: usize| bins[at].iter().map(|bin| scores[*bin]);
        let worst = (0..tasks.len()).max_by(|&a, &b| {
            (is_pending(a).cmp(&is_pending(b)))
                .then_with(|| own_scores(a).cmp(own_scores(b)))
                .then_with(|| tasks[a].created_at.cmp(&tasks[b].created_at))
        });
        let Some(worst) = worst else { break };
        let victim = tasks.swap_remove(worst);
        for (bin, criterion) in bins.swap_remove(worst).into_iter().zip(&criteria) {
            scores[bin] = match criterion {
                Criterion::FreeCpu => scores[bin].saturating_add(victim.resources.cpu),
                Criterion::FreeMemory => scores[bin].saturating_add(victim.resources.memory_mib),
                _ => scores[bin].saturating_sub(1),
            };
        }
        victims.push(victim.id);
    }
    victims
}
