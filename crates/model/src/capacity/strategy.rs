//! How tasks are shared between capacity providers.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::{Invalid, LaunchType, Name, require};

const MOST_PROVIDERS: usize = 20;
/// They always exist, and both stand for the hosts of the pool.
pub const FARGATE_PROVIDERS: [&str; 2] = ["FARGATE", "FARGATE_SPOT"];

/// ECS's `capacityProviderStrategy`. An empty one means any host of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProviderStrategy(Vec<Share>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Share {
    pub provider: Name,
    pub base: u32,
    pub weight: u32,
}

impl ProviderStrategy {
    pub fn new(shares: Vec<Share>) -> Result<Self, Invalid> {
        require!(
            shares.len() <= MOST_PROVIDERS,
            "A strategy can have at most {MOST_PROVIDERS} capacity providers."
        );
        for (position, Share { provider, base, weight }) in shares.iter().enumerate() {
            require!(*base <= 100_000, "The base of {provider} must be between 0 and 100000.");
            require!(*weight <= 1000, "The weight of {provider} must be between 0 and 1000.");
            require!(
                shares[..position].iter().all(|earlier| earlier.provider != *provider),
                "The strategy has the capacity provider {provider} twice."
            );
        }
        require!(
            shares.iter().filter(|share| share.base > 0).count() <= 1,
            "Only one capacity provider in a strategy can have a base."
        );
        require!(
            shares.len() < 2 || shares.iter().any(|share| share.weight > 0),
            "At least one capacity provider in the strategy must have a weight above zero."
        );
        let fargate =
            shares.iter().filter(|share| FARGATE_PROVIDERS.contains(&&*share.provider)).count();
        require!(
            fargate == 0 || fargate == shares.len(),
            "A strategy cannot mix Fargate's capacity providers with others."
        );
        Ok(Self(shares))
    }

    /// What tasks with this strategy have, in place of `otherwise`.
    pub fn launch_type(&self, otherwise: LaunchType) -> LaunchType {
        match self.providers().next() {
            Some(name) if FARGATE_PROVIDERS.contains(&&**name) => LaunchType::Fargate,
            Some(_) => LaunchType::Ec2,
            None => otherwise,
        }
    }

    pub fn shares(&self) -> &[Share] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn providers(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().map(|share| &share.provider)
    }

    pub fn providers_mut(&mut self) -> impl Iterator<Item = &mut Name> {
        self.0.iter_mut().map(|share| &mut share.provider)
    }

    /// Goes on from the tasks that each provider `has`.
    pub fn split(&self, has: impl Fn(&Name) -> usize) -> Split {
        Split(self.0.iter().map(|share| (share.clone(), has(&share.provider) as u64)).collect())
    }
}

/// Deals tasks out one at a time, and takes them back in the opposite order. So the shares depend
/// on the count alone, and not on how it was reached.
#[derive(Clone, Debug)]
pub struct Split(Vec<(Share, u64)>);

impl Split {
    /// The provider of one more task. `None` if the strategy is empty.
    pub fn add(&mut self) -> Option<Name> {
        let seats = self.0.iter_mut();
        let (share, count) = seats.min_by(|a, b| compare((&a.0, a.1 + 1), (&b.0, b.1 + 1)))?;
        *count += 1;
        Some(share.provider.clone())
    }

    /// The provider that gives one up.
    pub fn remove(&mut self) -> Option<Name> {
        let seats = self.0.iter_mut().filter(|(_, count)| *count > 0);
        let (share, count) = seats.max_by(|a, b| compare((&a.0, a.1), (&b.0, b.1)))?;
        *count -= 1;
        Some(share.provider.clone())
    }
}

/// Which of two providers' nth tasks is due sooner: a base first, then by Sainte-Laguë's rule.
fn compare((a, nth_of_a): (&Share, u64), (b, nth_of_b): (&Share, u64)) -> Ordering {
    let divisor = |share: &Share, nth: u64| (2 * nth).checked_sub(2 * u64::from(share.base) + 1);
    let scaled = |divisor: Option<u64>, other: &Share| divisor.map(|d| d * u64::from(other.weight));
    scaled(divisor(a, nth_of_a), b).cmp(&scaled(divisor(b, nth_of_b), a))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn strategy(shares: &[(u32, u32)]) -> Result<ProviderStrategy, Invalid> {
        let share = |(n, &(base, weight))| Share { provider: format!("{n}").into(), base, weight };
        ProviderStrategy::new(shares.iter().enumerate().map(share).collect())
    }

    fn deal(shares: &[(u32, u32)], tasks: usize) -> Vec<u64> {
        let mut split = strategy(shares).unwrap().split(|_| 0);
        (0..tasks).for_each(|_| drop(split.add()));
        split.0.iter().map(|(_, count)| *count).collect()
    }

    #[test]
    fn the_base_fills_first_and_the_rest_goes_by_weight() {
        assert_eq!(deal(&[(2, 1), (0, 4)], 12), [4, 8]);
        assert_eq!(deal(&[(1, 1), (0, 3)], 9), [3, 6]);
        assert_eq!(deal(&[(0, 1), (3, 0)], 2), [0, 2]);
        assert_eq!(deal(&[(0, 1), (3, 0)], 9), [6, 3]);
        assert_eq!(deal(&[(0, 0)], 3), [3]);
        assert!(strategy(&[(0, 0), (1, 0)]).is_err() && strategy(&[(1, 1), (1, 1)]).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn scaling_in_retraces_scaling_out(base in 0..5_u32, weights: [u8; 2], up in 0..60_usize, down in 0..60_usize) {
            let shares = [(0, weights[0].into()), (base, weights[1].into()), (0, 7)];
            let mut split = strategy(&shares).unwrap().split(|_| 0);
            (0..up + down).for_each(|_| drop(split.add()));
            (0..down).for_each(|_| drop(split.remove()));
            let counts: Vec<_> = split.0.iter().map(|(_, count)| *count).collect();
            prop_assert_eq!(counts, deal(&shares, up));
        }
    }
}
