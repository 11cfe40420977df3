//! Placements a second, by the core alone, on 10,000 hosts that are 90% full.

#![expect(clippy::disallowed_types, reason = "it reads the clock that the core may not")]

mod rules;

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use control::definitions::{self, Selector};
use control::instances::{self, Connection, Registration};
use control::services::{self, Kind, NewService, ServiceUpdate};
use control::tasks::{self, Launch};
use control::{Control, Policy, State};
use model::attributes::{LIFECYCLE, LIFECYCLES, ZONE};
use model::placement::{Constraint, Placement, Strategy};
use model::{Resources, Status, Tags, TaskDefinition, Timestamp};
use serde_json::json;

const HOSTS: u32 = 10_000;
const PLACEMENTS: u32 = 5_000;
const TARGET: f64 = 20_000.0;
const CLUSTER: &str = "default";
const NOW: Timestamp = Timestamp(0);

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<ExitCode> {
    let (state, small) = nearly_full()?;
    let placement = Placement {
        constraints: vec![Constraint::MemberOf(
            format!("attribute:{LIFECYCLE} == on-demand").parse()?,
        )],
        strategies: vec![Strategy::Spread(format!("attribute:{ZONE}"))],
    };
    let run_task = |state: &State, count: u8| {
        rate(state, |control| {
            for _ in 0..PLACEMENTS / u32::from(count) {
                let launch = Launch { placement: placement.clone(), ..Launch::default() };
                control.execute(NOW, |tx| tasks::run(tx, CLUSTER, &small, launch, count, None))?;
            }
            Ok(())
        })
    };
    let service = rate(&state, |control| {
        for number in 0..PLACEMENTS / 500 {
            let settings = ServiceUpdate {
                desired_count: Some(500),
                definition: Some(small.clone()),
                constraints: Some(placement.constraints.clone()),
                strategies: Some(placement.strategies.clone()),
                ..Default::default()
            };
            let new = NewService::new(Kind::Replica, settings);
            control.execute(NOW, |tx| services::create(tx, CLUSTER, &format!("s{number}"), new))?;
        }
        settle(control);
        Ok(())
    })?;
    let (ten, one) = (run_task(&state, 10)?, run_task(&state, 1)?);
    println!("Placements a second on {HOSTS} hosts (target for the first two: {TARGET})");
    println!(
        "Services of 500:    {service:.0}\nRunTask, count 10:  {ten:.0}\nRunTask, count 1:   {one:.0}"
    );
    let is_unhindered = rules::compare(&state, |state| run_task(state, 10))?;
    Ok(if service.min(ten) >= TARGET && is_unhindered {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// The median of five runs, each from the same state.
fn rate(state: &State, place: impl Fn(&mut Control) -> Outcome<()>) -> Outcome<f64> {
    let pending = |state: &State| {
        state.cluster(CLUSTER).map_or(0, |c| state.count_tasks(c.id, Status::Pending))
    };
    let mut rates = Vec::new();
    for seed in 0..5 {
        let mut control = Control::new(state.clone(), Policy::default(), 100 + seed);
        settle(&mut control);
        let began = Instant::now();
        place(&mut control)?;
        rates.push(f64::from(PLACEMENTS) / began.elapsed().as_secs_f64());
        assert_eq!(pending(control.state()) - pending(state), PLACEMENTS);
    }
    rates.sort_by(f64::total_cmp);
    Ok(rates[2])
}

fn settle(control: &mut Control) {
    while control.next_due().is_some_and(|due| due <= NOW) {
        control.reconcile(NOW);
    }
}

/// Three zones, a quarter of the hosts spot, and on each nine tasks of a tenth of it.
fn nearly_full() -> Outcome<(State, Selector)> {
    let mut control = Control::new(State::default(), Policy::default(), 1);
    let mut define = |family: &str, size: u32| -> Outcome<Selector> {
        let app = json!({"name": "app", "image": "app", "cpu": size, "memory": 2 * size});
        let document: TaskDefinition =
            serde_json::from_value(json!({"family": family, "containerDefinitions": [app]}))?;
        let document = document.into_registered()?;
        control.execute(NOW, |tx| {
            Ok(definitions::register(tx, document, Tags::default(), String::new()))
        })?;
        Ok(Selector::LatestActive(family.into()))
    };
    let (large, small) = (define("large", 800)?, define("small", 200)?);
    for number in 0..HOSTS {
        let attributes = [
            (ZONE, format!("zone-{}", number % 3)),
            (LIFECYCLE, LIFECYCLES[usize::from(number % 4 == 0)].into()),
        ];
        let registration = Registration {
            cluster: CLUSTER.to_owned(),
            resources: Resources { cpu: 8000, memory_mib: 16_000, ..Default::default() },
            attributes: attributes.map(|(name, value)| (name.to_owned(), Some(value))).into(),
            ..Default::default()
        };
        control.execute(NOW, |tx| {
            let host = instances::register(tx, registration)?;
            instances::connect(tx, host.cluster, Connection { instance: host.id, session: 0 })?;
            tasks::start(tx, CLUSTER, &large, Launch::default(), &[host.id; 9])
        })?;
    }
    Ok((control.state().clone(), small))
}
