use aws::{Empty, logs};
use model::Timestamp;
use model::logs::EVENT_OVERHEAD_BYTES;
use store::logs::{Event, Stream, StreamOrder};

use super::{absent, check_new, either, group, group_arn, group_resource, stream};
use crate::api::ecs::parameters::check_batch;
use crate::api::ecs::views::number;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler};
use crate::api::paging::PageSize;

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;
const LARGEST_BATCH_BYTES: usize = 1 << 20;

impl Handler for logs::CreateLogStream {
    const TAKES: &str = "logGroupName logStreamName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_resource(call.account(), &input.log_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        model::logs::check_stream_name(&input.log_stream_name)?;
        let created = call.logs().with(move |logs| {
            let group = group(logs, &input.log_group_name)?.id;
            Ok(logs.create_stream(group, &input.log_stream_name, Timestamp::now().0)?)
        });
        check_new("stream", created.await?)
    }
}

impl Handler for logs::DeleteLogStream {
    const TAKES: &str = "logGroupName logStreamName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_resource(call.account(), &input.log_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let deleted = call.logs().with(move |logs| {
            let found = stream(logs, &group(logs, &input.log_group_name)?, &input.log_stream_name)?;
            Ok(logs.delete_stream(found.id)?)
        });
        deleted.await.and(Ok(Empty {}))
    }
}

impl Handler for logs::DescribeLogStreams {
    const TAKES: &str =
        "descending limit logGroupIdentifier logGroupName logStreamNamePrefix nextToken orderBy";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_resource(
            call.account(),
            &either(call.account(), &input.log_group_name, &input.log_group_identifier)?,
        )
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let name = either(call.account(), &input.log_group_name, &input.log_group_identifier)?;
        let page = call.page::<String>(PageSize::FIFTY, input.limit, &input.next_token)?;
        let order = StreamOrder {
            by_last_event: input.order_by == Some(logs::OrderBy::LastEventTime),
            is_descending: input.descending == Some(true),
        };
        if order.by_last_event && input.log_stream_name_prefix.is_some() {
            return Err(invalid("Cannot order by LastEventTime with a logStreamNamePrefix."));
        }
        let (arn, after) = (group_arn(call.account(), &name), page.after.clone());
        let found = call.logs().search(move |logs| {
            let after = after.as_ref().and_then(|key| key.split_once(' '));
            let after = after.and_then(|(at, name)| Some((at.parse().ok()?, name)));
            let prefix = input.log_stream_name_prefix.unwrap_or_default();
            let most = u32::from(PageSize::FIFTY.most) + 1;
            Ok(logs.streams(group(logs, &name)?.id, &prefix, order, after, most)?)
        });
        let found = found.await?;
        let key = |each: &Stream| {
            format!("{} {}", each.last_at.filter(|_| order.by_last_event).unwrap_or(0), each.name)
        };
        let (_, next_token) = page.fill(found.iter().map(key), |_| ());
        let streams = found.into_iter().take(page.size()).map(|each| logs::LogStream {
            arn: Some(format!("{arn}:log-stream:{}", each.name)),
            log_stream_name: Some(each.name),
            creation_time: Some(each.created_at),
            first_event_timestamp: each.first_at,
            last_event_timestamp: each.last_at,
            last_ingestion_time: each.ingested_at,
            // As in CloudWatch, which no longer counts them.
            stored_bytes: Some(0),
            upload_sequence_token: None,
        });
        Ok(logs::DescribeLogStreamsResponse { log_streams: Some(streams.collect()), next_token })
    }
}

impl Handler for logs::PutLogEvents {
    // CloudWatch ignores `sequenceToken` too.
    const TAKES: &str = "logEvents logGroupName logStreamName sequenceToken";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_resource(call.account(), &input.log_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("logEvents", &input.log_events, 10_000)?;
        let events = input.log_events.into_iter();
        let events: Vec<_> = events
            .map(|each| Event { at: each.timestamp, message: each.message, is_stderr: false })
            .collect();
        check_events(&events)?;
        let put = call.logs().with(move |logs| {
            let (group, now) = (group(logs, &input.log_group_name)?, Timestamp::now().0);
            let stream = stream(logs, &group, &input.log_stream_name)?;
            let before = |time: i64| events.partition_point(|event| event.at < time);
            let expired = group.retention_days.map_or(0, |days| before(now - i64::from(days) * DAY));
            let (old, new) = (before(now - 14 * DAY), before(now + 2 * HOUR));
            let kept = &events[old.max(expired)..new];
            if kept.first().zip(kept.last()).is_some_and(|(first, last)| last.at - first.at > DAY) {
                return Err(invalid("The batch of log events in a single PutLogEvents request cannot span more than 24 hours."));
            }
            if !logs.put(stream.id, kept, now)? {
                return Err(absent("stream", &stream.name));
            }
            Ok((kept.len() < events.len()).then(|| logs::RejectedLogEventsInfo {
                expired_log_event_end_index: number(expired).filter(|_| expired > 0),
                too_old_log_event_end_index: number(old).filter(|_| old > 0),
                too_new_log_event_start_index: number(new).filter(|_| new < events.len()),
            }))
        });
        Ok(logs::PutLogEventsResponse {
            rejected_log_events_info: put.await?,
            // Old clients insist on one.
            next_sequence_token: Some(Timestamp::now().0.to_string()),
            rejected_entity_info: None,
        })
    }
}

fn check_events(events: &[Event]) -> Result<()> {
    let bytes: usize = events.iter().map(|each| each.message.len() + EVENT_OVERHEAD_BYTES).sum();
    if bytes > LARGEST_BATCH_BYTES {
        Err(invalid(format!(
            "Upload too large: {bytes} bytes exceeds limit of {LARGEST_BATCH_BYTES}"
        )))
    } else if !events.is_sorted_by_key(|each| each.at) {
        Err(invalid("Log events in a single PutLogEvents request must be in chronological order."))
    } else if events.iter().any(|each| each.message.is_empty()) {
        Err(invalid("The message of a log event cannot be empty."))
    } else {
        Ok(())
    }
}
