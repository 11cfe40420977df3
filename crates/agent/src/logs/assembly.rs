//! From a runtime's records to log events, each once, however often the records are read again.

use std::time::Duration;

use aws::homeport::OutputEvent;
use model::logs::Awslogs;

use super::position::{Mark, Position};
use crate::runtime::Record;

/// With one more record it stays within CloudWatch's 256 KiB.
const LARGEST_EVENT_BYTES: usize = 239 << 10;
const BATCH_BYTES: usize = 512 << 10;
const BATCH_EVENTS: usize = 5000;
const USUAL_WAIT: Duration = Duration::from_secs(5);
const SECOND: i64 = 1_000_000_000;
/// The clock may have been set back by this much without a line being lost or repeated.
const LONGEST_STEP: i64 = 60 * SECOND;

#[derive(Default)]
pub struct Batch {
    pub events: Vec<OutputEvent>,
    pub dropped: u64,
    pub position: Position,
    bytes: usize,
}

#[derive(Default)]
pub struct Assembler {
    options: Option<Awslogs>,
    pipes: [Pipe; 2],
    batch: Batch,
    /// The time of this reading's first record.
    first_at: Option<i64>,
}

#[derive(Default)]
struct Pipe {
    seen: Mark,
    /// Until then, records are skipped. After it none is, even if the clock goes back.
    is_caught_up: bool,
    /// The event that is being gathered, and when it began.
    text: Vec<u8>,
    began: i64,
    /// Records that have been read and are in no batch.
    held: u64,
    /// Records up to this mark were counted on an earlier reading, and this many have not come again.
    owed: Option<(Mark, u64)>,
}

impl Assembler {
    pub fn new(options: Option<Awslogs>) -> Self {
        Self { options, ..Self::default() }
    }

    /// Prepares to read again after `position`. Returns the second from which to read.
    pub fn rewind(&mut self, position: Position) -> i64 {
        let is_ours = position == self.batch.position && self.batch.events.is_empty();
        for pipe in &mut self.pipes {
            let (until, lines) = pipe.owed.unwrap_or((pipe.seen, 0));
            let owed = Some((until, lines + pipe.held)).filter(|(_, lines)| is_ours && *lines > 0);
            *pipe = Pipe { owed, ..Pipe::default() };
        }
        (self.batch, self.first_at) = (Batch { position, ..Batch::default() }, None);
        // The other pipe may have been holding an event.
        ((position.latest().0 - self.wait_nanos() - LONGEST_STEP) / SECOND).max(0)
    }

    pub fn add(&mut self, record: &Record) {
        for index in 0..2 {
            if record.at.saturating_sub(self.pipes[index].began) > self.wait_nanos() {
                self.close(index);
            }
        }
        let (index, before) =
            (usize::from(record.is_stderr), self.pipes[usize::from(record.is_stderr)].seen);
        if !self.count(record) {
            return;
        }
        let begins = self.options.as_ref().and_then(|each| {
            each.begins_event(String::from_utf8_lossy(&record.text).trim_end_matches(['\r', '\n']))
        });
        if begins == Some(true) && self.pipes[index].text.ends_with(b"\n") {
            self.close_at(index, before, 1);
        }
        let pipe = &mut self.pipes[index];
        if pipe.text.is_empty() {
            pipe.began = record.at;
        }
        pipe.text.extend_from_slice(&record.text);
        if (begins.is_none() && pipe.text.ends_with(b"\n"))
            || pipe.text.len() >= LARGEST_EVENT_BYTES
        {
            self.close(index);
        }
    }

    /// Notes a record without keeping it. `false` if it has been shipped already.
    pub fn count(&mut self, record: &Record) -> bool {
        let latest = self.batch.position.latest().0;
        let has_gap = self.first_at.is_none() && (1..record.at).contains(&latest);
        if has_gap && self.pipes.iter().all(|pipe| pipe.owed.is_none()) {
            self.tell_of_loss("Some", record.at);
        }
        let (first_at, index) =
            (*self.first_at.get_or_insert(record.at), usize::from(record.is_stderr));
        let (pipe, shipped) = (&mut self.pipes[index], self.batch.position.0[index]);
        let mark = Mark(record.at, if pipe.seen.0 == record.at { pipe.seen.1 + 1 } else { 1 });
        pipe.seen = mark;
        // The record that we stopped at is still to come, so a later time is from before a step.
        let is_ahead = shipped.0 - first_at > SECOND && mark.0 - shipped.0 < LONGEST_STEP;
        if !pipe.is_caught_up && (mark <= shipped || is_ahead) {
            pipe.is_caught_up = mark == shipped;
            return false;
        }
        (pipe.is_caught_up, pipe.held) = (true, pipe.held + 1);
        if let Some((until, lines)) = &mut pipe.owed {
            *lines = lines.saturating_sub((mark <= *until).into());
        }
        self.settle(record.at, |each, until| {
            each == index && mark >= until || record.at - until.0 > SECOND
        });
        true
    }

    /// How long an unfinished event may wait, if there is one.
    pub fn wait(&self) -> Option<Duration> {
        self.pipes.iter().any(|pipe| !pipe.text.is_empty()).then(|| self.longest_wait())
    }

    pub fn close_events(&mut self) {
        (0..2).for_each(|index| self.close(index));
    }

    /// No record will come.
    pub fn finish(&mut self) {
        self.close_events();
        self.settle(self.batch.position.latest().0, |_, _| true);
    }

    pub fn has_events(&self) -> bool {
        !self.batch.events.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.batch.bytes >= BATCH_BYTES || self.batch.events.len() >= BATCH_EVENTS
    }

    pub fn take(&mut self) -> Batch {
        let next = Batch { position: self.batch.position, ..Batch::default() };
        std::mem::replace(&mut self.batch, next)
    }

    fn longest_wait(&self) -> Duration {
        self.options.as_ref().map_or(USUAL_WAIT, |options| options.flush_interval)
    }

    fn wait_nanos(&self) -> i64 {
        self.longest_wait().as_nanos().try_into().unwrap_or(0)
    }

    fn close(&mut self, index: usize) {
        self.close_at(index, self.pipes[index].seen, 0);
    }

    /// The event ends with the record at `last`, after which `left` have been read.
    fn close_at(&mut self, index: usize, last: Mark, left: u64) {
        let pipe = &mut self.pipes[index];
        if pipe.text.is_empty() {
            return;
        }
        let (text, at) = (std::mem::take(&mut pipe.text), pipe.began);
        (pipe.held, self.batch.position.0[index]) = (left, last);
        let text = text.strip_suffix(b"\r\n").or(text.strip_suffix(b"\n")).unwrap_or(&text);
        self.push(String::from_utf8_lossy(text).into(), at, index == 1);
    }

    fn settle(&mut self, now: i64, is_past: impl Fn(usize, Mark) -> bool) {
        for index in 0..2 {
            if let Some((_, lines @ 1..)) =
                self.pipes[index].owed.take_if(|(until, _)| is_past(index, *until))
            {
                self.batch.dropped += lines;
                self.tell_of_loss(&lines.to_string(), now);
            }
        }
    }

    fn tell_of_loss(&mut self, count: &str, at: i64) {
        self.push(
            format!("[homeport] {count} earlier lines were dropped: the host's buffer was full."),
            at,
            true,
        );
    }

    fn push(&mut self, message: String, at: i64, is_stderr: bool) {
        self.batch.bytes += message.len();
        let (timestamp, is_stderr) = (at / 1_000_000, is_stderr.then_some(true));
        self.batch.events.push(OutputEvent {
            timestamp,
            message,
            is_stderr,
            task: None,
            container: None,
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn record(at: i64, text: &str) -> Record {
        Record {
            at: 100 * SECOND + at,
            is_stderr: text.starts_with('!'),
            text: text.as_bytes().to_vec(),
        }
    }

    fn messages(batch: Batch) -> Vec<String> {
        batch.events.into_iter().map(|event| event.message).collect()
    }

    fn multiline() -> Option<Awslogs> {
        let options = [("awslogs-group", "g"), ("awslogs-multiline-pattern", "^!?A")];
        Awslogs::parse(&options.map(|(name, value)| (name.into(), value.into())).into()).ok()
    }

    #[test]
    fn pieces_and_continuations_are_joined() {
        let mut assembler = Assembler::new(multiline());
        for (text, at) in ["A1\n", " b", "A\n", "!x\n", "A2\r\n"].into_iter().zip(1..) {
            assembler.add(&record(at, text));
        }
        assembler.finish();
        assert_eq!(messages(assembler.take()), ["A1\n bA", "A2", "!x"]);
    }

    #[test]
    fn lines_that_rotate_away_are_counted_or_at_least_told_of() {
        let records: Vec<_> = (1..=9).map(|n| record(n, &format!("{n}\n"))).collect();
        let mut assembler = Assembler::new(None);
        assembler.add(&records[0]);
        let position = assembler.take().position;
        records[1..8].iter().for_each(|each| assert!(assembler.count(each)));
        for (mut assembler, dropped, word) in
            [(assembler, 5, "] 5 "), (Assembler::new(None), 0, "] Some ")]
        {
            assembler.rewind(position);
            records[6..].iter().for_each(|each| assembler.add(each));
            let batch = assembler.take();
            assert_eq!(batch.dropped, dropped);
            let (notes, lines): (Vec<_>, Vec<_>) =
                messages(batch).into_iter().partition(|m| m.contains(word));
            assert_eq!((notes.len(), lines.concat().as_str()), (1, "789"));
        }
    }

    #[test]
    fn a_clock_that_was_set_back_neither_repeats_nor_loses_a_line() {
        let records = [(0, "a\n"), (20, "b\n"), (10, "c\n"), (9, "d\n")]
            .map(|(at, text)| record(at * SECOND, text));
        let mut assembler = Assembler::new(None);
        records[..3].iter().for_each(|each| assembler.add(each));
        let position = assembler.take().position;
        assembler.rewind(position);
        records.iter().for_each(|each| assembler.add(each));
        assert_eq!(messages(assembler.take()), ["d"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn however_reading_is_interrupted_each_pipe_gives_the_same_events(
            steps in prop::collection::vec((0..2_i64, "!?[Ab]\n?"), 1..30),
            stops in prop::collection::vec((0..30_usize, 0..30_usize, any::<bool>()), 0..5),
            is_multiline: bool,
        ) {
            let mut at = 0;
            let records: Vec<_> = steps.iter().map(|(step, text)| { at += step; record(at, text) }).collect();
            let read = |stops: &[(usize, usize, bool)]| {
                let new = || Assembler::new(multiline().filter(|_| is_multiline));
                let (mut assembler, mut position, mut events) = (new(), Position::default(), Vec::new());
                for &(added, counted, restarts) in stops {
                    assembler.rewind(position);
                    records.iter().take(added).for_each(|each| assembler.add(each));
                    let batch = assembler.take();
                    position = Position::parse(&batch.position.to_string());
                    events.extend(batch.events);
                    records.iter().skip(added).take(counted).for_each(|each| { assembler.count(each); });
                    if restarts {
                        assembler = new();
                    }
                }
                assembler.rewind(position);
                records.iter().for_each(|each| assembler.add(each));
                assembler.finish();
                events.extend(assembler.take().events);
                events.sort_by_key(|event| event.is_stderr);
                events
            };
            prop_assert_eq!(read(&stops), read(&[]));
        }
    }
}
