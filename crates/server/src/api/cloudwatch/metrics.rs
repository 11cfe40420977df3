use std::time::Duration;

use aws::cloudwatch::{self, MetricDatum};
use aws::{Empty, EpochSeconds, Error};
use model::Timestamp;
use model::metrics::{Metric, Statistic, Stats};
use serde_json::json;

use super::{metric, period, queries};
use crate::api::access::Needs;
use crate::api::automation::time;
use crate::api::ecs::parameters::{check_batch, text};
use crate::api::ecs::views;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;
use crate::api::reply;
use crate::monitoring::store::{self, Datum, MINUTE, MetricStore, STEP, Span};

/// Of one call. The first is CloudWatch's for GetMetricStatistics.
const MOST_DATAPOINTS: [u32; 2] = [1440, 100_800];
const LARGEST_VALUE: f64 = 2e108;

fn datum(namespace: &str, asked: MetricDatum) -> Result<Datum> {
    let (now, mut stats) = (Timestamp::now(), Stats::default());
    let at = time(asked.timestamp).unwrap_or(now);
    if at - now > Duration::from_hours(2) || now - at > Duration::from_hours(14 * 24) {
        return Err(invalid(
            "A Timestamp must be within the past two weeks, or the next two hours.",
        ));
    }
    let counts = asked.counts.filter(|it| !it.is_empty());
    let parts = match (
        asked.value,
        asked.values.filter(|it| !it.is_empty()),
        asked.statistic_values,
    ) {
        (Some(value), None, None) => vec![Stats::of(value, 1.0)],
        (None, None, Some(it)) => {
            vec![Stats::summed(it.sample_count, it.sum, it.minimum, it.maximum)]
        }
        (None, Some(values), None)
            if values.len() <= 150 && counts.as_ref().is_none_or(|it| it.len() == values.len()) =>
        {
            let counts = counts.into_iter().flatten().chain(std::iter::repeat(1.0));
            values.into_iter().zip(counts).map(|(value, count)| Stats::of(value, count)).collect()
        }
        _ => {
            return Err(invalid(
                "A datum has one of Value, StatisticValues, and up to 150 Values with as many Counts.",
            ));
        }
    };
    for part in parts {
        if part.count < 0.0
            || part.min > part.max
            || [part.count, part.sum, part.min, part.max].iter().any(|it| it.abs() > LARGEST_VALUE)
        {
            return Err(invalid(
                "A value is out of range, a count is negative, or a Minimum is above its Maximum.",
            ));
        }
        stats.merge(&part);
    }
    let metric = metric(Some(namespace.to_owned()), Some(asked.metric_name), asked.dimensions)?;
    Ok(Datum { metric, unit: text("Unit", asked.unit, 32)?, at, stats })
}

impl Handler for cloudwatch::PutMetricData {
    const TAKES: &str = "MetricData Namespace StrictEntityValidation";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    fn also_needs(input: &Self::Input, _: &Call, needs: &mut Needs) -> Result<()> {
        needs.key("cloudwatch:namespace", &input.namespace);
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let asked = input.metric_data.unwrap_or_default();
        check_batch("MetricData", &asked, 1000)?;
        if store::is_ours(&input.namespace) {
            return Err(invalid(format!(
                "The Namespace {} is for Homeport's own metrics.",
                input.namespace
            )));
        }
        let data =
            asked.into_iter().map(|it| datum(&input.namespace, it)).collect::<Result<_>>()?;
        Ok(call.shared.monitoring.put_custom(data).and(Ok(Empty {}))?)
    }
}

/// The start is rounded down, as in CloudWatch.
fn span((start, end): (EpochSeconds, EpochSeconds), period: Duration, most: u32) -> Result<Span> {
    let from = Timestamp(start.millis()).floor(if period < MINUTE { STEP } else { MINUTE });
    let count = (Timestamp(end.millis()) - from).as_millis().div_ceil(period.as_millis());
    match u32::try_from(count) {
        _ if start >= end => Err(invalid("StartTime must be before EndTime.")),
        Ok(count) if count <= most => Ok((from, period, count)),
        _ => Err(Error::new("InvalidParameterCombination", format!(
            "You have requested up to {count} datapoints, which exceeds the limit of {most}. Lengthen the Period, or shorten the range."
        )).into()),
    }
}

pub async fn read<T: Send + 'static>(
    call: &Call,
    work: impl FnOnce(&MetricStore) -> std::result::Result<T, ::store::Error> + Send + 'static,
) -> Result<T> {
    let shared = call.shared.clone();
    let done = crate::blocking(move || work(&shared.monitoring).map_err(|it| it.to_string())).await;
    Ok(done
        .map_err(|it| it.0)
        .flatten()
        .map_err(|why| Error::server(format!("The metrics cannot be read: {why}.")))?)
}

fn times(
    (from, period, count): Span,
) -> impl DoubleEndedIterator<Item = Option<EpochSeconds>> + ExactSizeIterator {
    (0..count).map(move |at| views::time(from + period * at))
}

impl Handler for cloudwatch::GetMetricStatistics {
    const TAKES: &str = "Dimensions EndTime ExtendedStatistics MetricName Namespace Period StartTime Statistics Unit";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let metric =
            metric(Some(input.namespace), Some(input.metric_name.clone()), input.dimensions)?;
        let span = span(
            (input.start_time, input.end_time),
            period(Some(input.period))?,
            MOST_DATAPOINTS[0],
        )?;
        let plain = input.statistics.into_iter().flatten().map(|it| it.as_str().to_owned());
        let names = Vec::from_iter(plain.chain(input.extended_statistics.into_iter().flatten()));
        check_batch("Statistics", &names, 15)?;
        let statistics = names
            .iter()
            .map(|it| Ok((it, it.parse()?)))
            .collect::<Result<Vec<(_, Statistic)>>>()?;
        let unit = call.shared.monitoring.unit(&metric).unwrap_or_else(|| "None".to_owned());
        let periods =
            read(&call, move |store| store.periods(&metric, input.unit.as_deref(), span)).await?;
        let points =
            periods.iter().zip(times(span)).filter(|it| it.0.count > 0.0).map(|(stats, at)| {
                let mut point = json!({"Timestamp": at, "Unit": unit});
                for (name, statistic) in &statistics {
                    match (statistic, stats.get(*statistic)) {
                        (_, None) => {}
                        (Statistic::Percentile(_), value) => {
                            point["ExtendedStatistics"][name] = json!(value)
                        }
                        (_, value) => point[name] = json!(value),
                    }
                }
                point
            });
        reply(json!({"Label": input.metric_name, "Datapoints": Vec::from_iter(points)}))
    }
}

impl Handler for cloudwatch::GetMetricData {
    const TAKES: &str = "EndTime MetricDataQueries ScanBy StartTime";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("MetricDataQueries", &input.metric_data_queries, 500)?;
        let (mut results, mut left) = (Vec::new(), MOST_DATAPOINTS[1]);
        for (asked, query, period) in queries(&input.metric_data_queries)? {
            let series = u32::try_from(query.stats().count()).unwrap_or(u32::MAX);
            let span = span((input.start_time, input.end_time), period, left / series.max(1))?;
            left -= span.2 * series;
            let values = read(&call, move |store| store.values(&query, span)).await?;
            let mut points =
                Vec::from_iter(times(span).zip(values).filter_map(|(at, value)| at.zip(value)));
            if input.scan_by != Some(cloudwatch::ScanBy::TimestampAscending) {
                points.reverse();
            }
            let (timestamps, values): (Vec<_>, Vec<_>) = points.into_iter().unzip();
            let name = asked.metric_stat.as_ref().and_then(|it| it.metric.metric_name.as_ref());
            let label = asked.label.as_ref().or(name).unwrap_or(&asked.id);
            results.push(json!({"Id": asked.id, "Label": label, "Timestamps": timestamps, "Values": values, "StatusCode": "Complete"}));
        }
        reply(json!({"MetricDataResults": results, "Messages": []}))
    }
}

impl Handler for cloudwatch::ListMetrics {
    const TAKES: &str = "Dimensions MetricName Namespace NextToken RecentlyActive";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let since = input.recently_active.map(|_| Timestamp::now() - Duration::from_hours(3));
        let all = call.shared.monitoring.list(|own, last_at| {
            let has = |it: &cloudwatch::DimensionFilter| {
                own.dimensions
                    .get(&it.name)
                    .is_some_and(|value| it.value.as_ref().is_none_or(|it| it == value))
            };
            Some(last_at) > since
                && input.namespace.as_ref().is_none_or(|it| *it == own.namespace)
                && input.metric_name.as_ref().is_none_or(|it| *it == own.name)
                && input.dimensions.iter().flatten().all(has)
        });
        // A metric's name may be too long for a token.
        let key = |own: &Metric| model::network::digest(&json!(own).to_string());
        let sorted =
            std::collections::BTreeMap::from_iter(all.into_iter().map(|it| (key(&it), it)));
        let (found, token) = call
            .page(PageSize { usual: 500, most: 500 }, None, &input.next_token)?
            .of(sorted, |it| it.0);
        let show = |(_, own): (_, Metric)| {
            let dimensions = own
                .dimensions
                .into_iter()
                .map(|(name, value)| json!({"Name": name, "Value": value}));
            json!({"Namespace": own.namespace, "MetricName": own.name, "Dimensions": Vec::from_iter(dimensions)})
        };
        reply(json!({"Metrics": Vec::from_iter(found.into_iter().map(show)), "NextToken": token}))
    }
}
