//! Weights, met by taking turns and not by chance, so that a canary never gets more than its share.

use std::sync::atomic::{AtomicU64, Ordering};

use model::Name;

pub type Weights = Vec<(Name, u32)>;

pub struct Shares {
    /// The lightest first.
    weights: Weights,
    count: AtomicU64,
}

impl Shares {
    pub fn new(weights: &Weights) -> Self {
        let mut weights = weights.clone();
        weights.sort_by_key(|it| it.1);
        Self { weights, count: AtomicU64::new(0) }
    }

    /// Each has a turn whenever it has earned a whole one, of those that the lighter ones leave.
    pub fn next(&self) -> Option<&Name> {
        let mut total: u64 = self.weights.iter().map(|it| u64::from(it.1)).sum();
        let mut number = self.count.fetch_add(1, Ordering::Relaxed).checked_rem(total)?;
        for (group, weight) in &self.weights {
            let earned = |requests: u64| requests * u64::from(*weight) / total;
            if earned(number + 1) > earned(number) {
                return Some(group);
            }
            (number, total) = (number - earned(number), total - u64::from(*weight));
        }
        None
    }
}

#[test]
fn each_gets_just_its_weight_and_the_lightest_never_more() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let weights =
            Weights::from_iter((0..rng.u8(2..6)).map(|at| (at.to_string().into(), rng.u32(..30))));
        let (own, total) = (Shares::new(&weights), weights.iter().map(|it| it.1).sum::<u32>());
        let mut counts = std::collections::BTreeMap::<&Name, u32>::new();
        for number in 1..=2 * total {
            *counts.entry(own.next().unwrap()).or_default() += 1;
            let (lightest, weight) = &own.weights[0];
            assert!(counts.get(lightest).unwrap_or(&0) * total <= number * weight);
        }
        assert!(
            weights.iter().all(|(group, weight)| *counts.get(group).unwrap_or(&0) == 2 * weight)
        );
    }
    assert_eq!(Shares::new(&vec![("a".into(), 0), ("b".into(), 0)]).next(), None);
}
