use std::ops::ControlFlow;

use aws::logs;
use model::logs::{EVENT_OVERHEAD_BYTES, FilterPattern};
use store::logs::{Key, Located, Logs, Scan};

use super::{either, group, group_resource, stream};
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler};

const MOST_EVENTS: usize = 10_000;
const MOST_BYTES: usize = 1 << 20;
/// A search that has looked at this much gives what it has, and a token.
const MOST_SEARCHED_BYTES: usize = 32 << 20;

/// A place between two events, and a direction. It stands just before `key`.
#[derive(Clone, Copy)]
struct Cursor {
    is_backward: bool,
    key: Key,
}

impl Cursor {
    fn parse(token: &Option<String>) -> Result<Option<Self>> {
        let read = |token: &str| match token.split('/').collect::<Vec<_>>()[..] {
            [way @ ("f" | "b"), at, chunk, index] => Some(Self {
                is_backward: way == "b",
                key: (at.parse().ok()?, chunk.parse().ok()?, index.parse().ok()?),
            }),
            _ => None,
        };
        let token = token.as_deref().filter(|token| !token.is_empty());
        token
            .map(|token| read(token).ok_or_else(|| invalid("The specified nextToken is invalid.")))
            .transpose()
    }

    fn token(is_backward: bool, (at, chunk, index): Key) -> Option<String> {
        Some(format!("{}/{at}/{chunk}/{index}", if is_backward { 'b' } else { 'f' }))
    }

    /// What lies ahead, of the times from `from` to just before `until`.
    fn ahead(self, from: i64, until: i64) -> std::ops::RangeInclusive<Key> {
        let (first, end) = ((from, 0, 0), (until, 0, 0));
        match self.is_backward {
            true => first..=before(self.key.min(end)),
            false => self.key.max(first)..=before(end),
        }
    }

    fn at_end(is_backward: bool) -> Self {
        Self { is_backward, key: (if is_backward { i64::MAX } else { 0 }, 0, 0) }
    }
}

fn before((at, chunk, index): Key) -> Key {
    index.checked_sub(1).map_or((at, chunk.saturating_sub(1), u32::MAX), |index| (at, chunk, index))
}

fn after((at, chunk, index): Key) -> Key {
    (at, chunk, index.saturating_add(1))
}

/// In the order of the scan, with the first event that was left, if one was.
fn collect(
    logs: &Logs,
    scan: &Scan<'_>,
    limit: Option<i32>,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<(Vec<Located>, Option<Key>)> {
    let limit = limit.map_or(Some(MOST_EVENTS), |limit| limit.try_into().ok());
    let limit = limit.filter(|limit| (1..=MOST_EVENTS).contains(limit));
    let limit =
        limit.ok_or_else(|| invalid(format!("limit must be between 1 and {MOST_EVENTS}.")))?;
    let (mut found, mut left, mut bytes, mut searched) = (Vec::new(), None, 0, 0);
    logs.scan(scan, &mut |each| {
        let size = each.event.message.len() + EVENT_OVERHEAD_BYTES;
        let is_wanted = is_wanted(&each.event.message);
        let is_full = found.len() == limit || (bytes > 0 && bytes + size > MOST_BYTES);
        if (is_wanted && is_full) || searched > MOST_SEARCHED_BYTES {
            left = Some(each.key);
            return ControlFlow::Break(());
        }
        searched += size;
        if is_wanted {
            bytes += size;
            found.push(each);
        }
        ControlFlow::Continue(())
    })?;
    Ok((found, left))
}

impl Handler for logs::GetLogEvents {
    // Nothing is masked.
    const TAKES: &str = "endTime limit logGroupIdentifier logGroupName logStreamName nextToken \
        startFromHead startTime unmask";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_resource(
            call.account(),
            &either(call.account(), &input.log_group_name, &input.log_group_identifier)?,
        )
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let name = either(call.account(), &input.log_group_name, &input.log_group_identifier)?;
        let given = Cursor::parse(&input.next_token)?;
        let cursor = given.unwrap_or(Cursor::at_end(input.start_from_head != Some(true)));
        let found = call.logs().search(move |logs| {
            let group = group(logs, &name)?;
            let scan = Scan {
                group: group.id,
                stream: Some(stream(logs, &group, &input.log_stream_name)?.id),
                wants_stream: &|_| true,
                keys: cursor
                    .ahead(input.start_time.unwrap_or(0), input.end_time.unwrap_or(i64::MAX)),
                is_backward: cursor.is_backward,
            };
            collect(logs, &scan, input.limit, |_| true)
        });
        let (mut found, _) = found.await?;
        found.sort_by_key(|each| each.key);
        // At an end a client gets back the token that it gave, which is how it knows.
        let here = given.map_or((0, 0, 0), |given| given.key);
        let next_backward_token = Cursor::token(true, found.first().map_or(here, |each| each.key));
        let next_forward_token =
            Cursor::token(false, found.last().map_or(here, |each| after(each.key)));
        let events = found.into_iter().map(|each| logs::OutputLogEvent {
            timestamp: Some(each.event.at),
            ingestion_time: Some(each.ingested_at),
            message: Some(each.event.message),
        });
        Ok(logs::GetLogEventsResponse {
            events: Some(events.collect()),
            next_backward_token,
            next_forward_token,
        })
    }
}

impl Handler for logs::FilterLogEvents {
    const TAKES: &str = "endTime filterPattern interleaved limit logGroupIdentifier logGroupName \
        logStreamNamePrefix logStreamNames nextToken startFromHead startTime unmask";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_resource(
            call.account(),
            &either(call.account(), &input.log_group_name, &input.log_group_identifier)?,
        )
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let name = either(call.account(), &input.log_group_name, &input.log_group_identifier)?;
        let cursor = Cursor::parse(&input.next_token)?;
        let cursor = cursor.unwrap_or(Cursor::at_end(input.start_from_head == Some(false)));
        let pattern: FilterPattern = input.filter_pattern.unwrap_or_default().parse()?;
        let streams = input.log_stream_names.unwrap_or_default();
        let prefix = input.log_stream_name_prefix.unwrap_or_default();
        if !streams.is_empty() && !prefix.is_empty() {
            return Err(invalid("Give logStreamNames or logStreamNamePrefix, not both."));
        }
        let until = input.end_time.map_or(i64::MAX, |last| last.saturating_add(1));
        let found = call.logs().search(move |logs| {
            let scan = Scan {
                group: group(logs, &name)?.id,
                stream: None,
                wants_stream: &|name| {
                    name.starts_with(&prefix)
                        && (streams.is_empty() || streams.iter().any(|each| each == name))
                },
                keys: cursor.ahead(input.start_time.unwrap_or(0), until),
                is_backward: cursor.is_backward,
            };
            collect(logs, &scan, input.limit, |message| pattern.matches(message))
        });
        let (found, left) = found.await?;
        let events = found.into_iter().map(|Located { key, stream, ingested_at, event }| {
            logs::FilteredLogEvent {
                event_id: Some(format!("{:019}{:019}{:010}", key.0, key.1, key.2)),
                log_stream_name: Some(stream),
                timestamp: Some(event.at),
                ingestion_time: Some(ingested_at),
                message: Some(event.message),
            }
        });
        let Cursor { is_backward, .. } = cursor;
        Ok(logs::FilterLogEventsResponse {
            events: Some(events.collect()),
            next_token: left.and_then(|key| {
                Cursor::token(is_backward, if is_backward { after(key) } else { key })
            }),
            searched_log_streams: Some(Vec::new()),
        })
    }
}
