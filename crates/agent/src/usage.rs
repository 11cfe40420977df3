//! Measures what tasks use, for the console's charts.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use engine::Phase;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::main_loop::{self, Event};
use crate::runtime::Inspector;

const SAMPLE_EVERY: Duration = Duration::from_secs(10);
/// Docker may take a second over each.
const MOST_AT_ONCE: usize = 32;

pub async fn measure(inspector: &dyn Inspector, events: &mpsc::Sender<Event>) {
    let (mut ticks, mut earlier) = (interval(SAMPLE_EVERY), HashMap::new());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let running = main_loop::look(events, |host| {
            let running = host.tasks().flat_map(|task| {
                let running = task.containers.iter().filter(|each| each.phase == Phase::Running);
                running.filter_map(|each| Some((task.id(), each.runtime_id.clone()?)))
            });
            running.collect::<Vec<_>>()
        });
        let samples = stream::iter(running.await).map(|(task, id)| async move {
            let used = inspector.usage(&id).await.ok()??;
            Some((task, id, used, Instant::now()))
        });
        let samples: Vec<_> = samples.buffer_unordered(MOST_AT_ONCE).collect().await;

        let (mut tasks, before) =
            (BTreeMap::<String, (f32, f32)>::new(), std::mem::take(&mut earlier));
        for (task, id, used, at) in samples.into_iter().flatten() {
            if let Some(&(cpu, since)) = before.get(&id) {
                let sum = tasks.entry(task.to_string()).or_default();
                sum.0 += 1024.0 * used.cpu.saturating_sub(cpu).div_duration_f32(at - since);
                sum.1 += used.memory_bytes as f32 / 1_048_576.0;
            }
            earlier.insert(id, (used.cpu, at));
        }
        if !tasks.is_empty() {
            let _ = events.send(Event::Used(tasks)).await;
        }
    }
}
