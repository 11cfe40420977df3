//! When a server may act as the leader, and what it asks the database next.
//!
//! The database ends a lease [`LENGTH`] after it granted or renewed it. We count a shorter time
//! from before we asked, so we have stopped serving reads before another can be granted one.
//! Writes need none of this, since the database fences each.
//!
//! Times are of a clock that never steps, and that runs while the process or its machine is paused.

use std::time::Duration;

pub const LENGTH: Duration = Duration::from_secs(3);
/// The rest of the length is for clocks that run at different speeds.
const TRUSTED_FOR: Duration = Duration::from_millis(2500);
const RENEW_EVERY: Duration = Duration::from_millis(500);
/// It bounds a handover.
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub struct Lease {
    /// It has the state in memory, and could lead at once.
    is_candidate: bool,
    tenure: Option<Tenure>,
    /// An epoch to give back, so that nobody waits for it to end.
    spent: Option<i64>,
    is_vacant: bool,
    due: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenure {
    pub epoch: i64,
    pub until: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    Look,
    Claim,
    Renew(i64),
    Release(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// No other server holds it.
    Vacant,
    Granted(i64),
    Refused,
    /// It may have taken effect, or may yet.
    Unknown,
}

impl Lease {
    pub fn stand(&mut self) {
        if !std::mem::replace(&mut self.is_candidate, true) {
            self.due = Duration::ZERO;
        }
    }

    /// The caller must have stopped acting as the leader.
    pub fn resign(&mut self) {
        self.is_candidate = false;
        if let Some(tenure) = self.tenure.take() {
            (self.spent, self.due) = (Some(tenure.epoch), Duration::ZERO);
        }
    }

    /// It is good only before its `until`.
    pub fn tenure(&self) -> Option<Tenure> {
        self.tenure
    }

    pub fn due(&self) -> Duration {
        self.due
    }

    pub fn ask(&mut self, now: Duration) -> Ask {
        if self.tenure.is_some_and(|tenure| tenure.until <= now) {
            self.resign();
        }
        match (self.spent.take(), self.tenure) {
            (Some(epoch), _) => Ask::Release(epoch),
            (None, Some(tenure)) => Ask::Renew(tenure.epoch),
            (None, None) if self.is_candidate && self.is_vacant => Ask::Claim,
            (None, None) => Ask::Look,
        }
    }

    pub fn hear(&mut self, asked_at: Duration, answer: Answer) {
        self.is_vacant = answer == Answer::Vacant;
        self.due = asked_at + LOOK_EVERY;
        match answer {
            Answer::Granted(epoch) => {
                self.tenure = Some(Tenure { epoch, until: asked_at + TRUSTED_FOR });
                self.due = asked_at + RENEW_EVERY;
            }
            Answer::Refused if self.tenure.is_some() => self.resign(),
            Answer::Vacant if self.is_candidate => self.due = asked_at,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Database {
        epoch: i64,
        holder: usize,
        expires_at: Duration,
    }

    impl Database {
        fn run(&mut self, server: usize, ask: Ask, now: Duration) -> Answer {
            let is_free = self.expires_at <= now || self.holder == server;
            match ask {
                Ask::Look if is_free => return Answer::Vacant,
                Ask::Claim if is_free => (self.epoch, self.holder) = (self.epoch + 1, server),
                Ask::Renew(epoch) if epoch == self.epoch && now < self.expires_at => {}
                Ask::Release(epoch) if epoch == self.epoch => {
                    self.expires_at = Duration::ZERO;
                    return Answer::Refused;
                }
                _ => return Answer::Refused,
            }
            self.expires_at = now + LENGTH;
            Answer::Granted(self.epoch)
        }
    }

    /// Three servers whose clocks are up to a tenth off. For a minute, messages are slow or lost
    /// and servers resign. Then all is well for twenty seconds.
    #[test]
    fn no_two_servers_ever_lead_and_one_does_once_all_is_well() {
        const TICK: Duration = Duration::from_millis(10);
        for seed in 0..100 {
            let (mut rng, mut database) = (fastrand::Rng::with_seed(seed), Database::default());
            let mut servers = [(); 3].map(|()| (Lease::default(), rng.u32(90..=110), false));
            let (mut asks, mut answers, mut leaders) = (Vec::new(), Vec::new(), 0);
            for tick in 0..8000_u32 {
                let (now, is_stormy) = (TICK * tick, tick < 6000);
                let later = |rng: &mut fastrand::Rng| {
                    tick + if is_stormy && rng.u8(..10) == 0 { rng.u32(..500) } else { 1 }
                };
                for (_, server, ask, asked_at) in
                    asks.extract_if(.., |it: &mut (u32, _, _, _)| it.0 <= tick)
                {
                    let answer = database.run(server, ask, now);
                    answers
                        .extend(Option::map(asked_at, |at| (later(&mut rng), server, at, answer)));
                }
                for (_, server, at, answer) in answers.extract_if(.., |it| it.0 <= tick) {
                    servers[server].0.hear(at, answer);
                    servers[server].2 = false;
                }
                leaders = 0;
                for (server, (lease, speed, is_waiting)) in servers.iter_mut().enumerate() {
                    let own = now * *speed / 100;
                    if !*is_waiting && is_stormy && rng.u32(..500) == 0 {
                        lease.resign();
                    } else if !*is_waiting && lease.due() <= own {
                        let is_lost = is_stormy && rng.u8(..10) == 0;
                        asks.push((
                            later(&mut rng),
                            server,
                            lease.ask(own),
                            (!is_lost).then_some(own),
                        ));
                        answers.extend(
                            is_lost.then(|| (later(&mut rng), server, own, Answer::Unknown)),
                        );
                        *is_waiting = true;
                    } else if !*is_waiting && !lease.is_candidate {
                        lease.stand();
                    }
                    if lease.tenure().is_some_and(|tenure| own < tenure.until) {
                        assert_eq!(database.holder, server, "seed {seed}");
                        leaders += 1;
                    }
                }
            }
            assert_eq!(leaders, 1, "seed {seed}");
        }
    }
}
