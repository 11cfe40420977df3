//! CloudWatch's metrics and alarms.

mod alarms;
mod metrics;

use std::collections::BTreeMap;
use std::time::Duration;

use aws::cloudwatch::{self, Dimension, MetricDataQuery};
use model::metrics::{Metric, MetricStat, Part, Query};

use super::errors::{Result, invalid, refuse_any};
use super::handler::Route;

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<cloudwatch::DeleteAlarms>(),
        Route::to::<cloudwatch::DescribeAlarmHistory>(),
        Route::to::<cloudwatch::DescribeAlarms>(),
        Route::to::<cloudwatch::DisableAlarmActions>(),
        Route::to::<cloudwatch::EnableAlarmActions>(),
        Route::to::<cloudwatch::GetMetricData>(),
        Route::to::<cloudwatch::GetMetricStatistics>(),
        Route::to::<cloudwatch::ListMetrics>(),
        Route::to::<cloudwatch::PutMetricAlarm>(),
        Route::to::<cloudwatch::PutMetricData>(),
        Route::to::<cloudwatch::SetAlarmState>(),
    ]
}

pub fn metric(
    namespace: Option<String>,
    name: Option<String>,
    dimensions: Option<Vec<Dimension>>,
) -> Result<Metric> {
    let dimensions = dimensions.into_iter().flatten().map(|it| (it.name, it.value)).collect();
    let own = Metric {
        namespace: namespace.unwrap_or_default(),
        name: name.unwrap_or_default(),
        dimensions,
    };
    Ok(own.check().and(Ok(own))?)
}

fn period(seconds: Option<i32>) -> Result<Duration> {
    let seconds = seconds.and_then(|it| u64::try_from(it).ok());
    let seconds = seconds.filter(|it| [1, 5, 10, 20, 30].contains(it) || (*it > 0 && it % 60 == 0));
    seconds
        .map(Duration::from_secs)
        .ok_or_else(|| invalid("Period must be 1, 5, 10, 20, 30 or a multiple of 60."))
}

/// Each of those that return data, as a query with its period.
pub fn queries(asked: &[MetricDataQuery]) -> Result<Vec<(&MetricDataQuery, Query, Duration)>> {
    let (mut parts, mut periods) = (BTreeMap::new(), BTreeMap::new());
    for each in asked {
        refuse_any([("AccountId in a query", each.account_id.is_some())])?;
        let part = match (each.metric_stat.clone(), &each.expression) {
            (Some(own), None) => {
                periods.insert(each.id.as_str(), period(Some(own.period))?);
                let metric =
                    metric(own.metric.namespace, own.metric.metric_name, own.metric.dimensions)?;
                Part::Stat(MetricStat { metric, statistic: own.stat.parse()?, unit: own.unit })
            }
            (None, Some(text)) => Part::Math(text.parse()?),
            _ => return Err(invalid("A query has either a MetricStat or an Expression.")),
        };
        if !each.id.starts_with(|c: char| c.is_ascii_lowercase())
            || parts.insert(each.id.clone(), part).is_some()
        {
            return Err(invalid(format!(
                "The Id '{:.255}' is used twice, or does not begin with a small letter.",
                each.id
            )));
        }
    }
    let returned = asked.iter().filter(|it| it.return_data != Some(false)).map(|each| {
        let query = Query::new(&parts, &each.id)?;
        let mut own = Vec::from_iter(query.stats().filter_map(|(id, _)| periods.get(id).copied()));
        own.extend(each.period.filter(|it| *it > 0).map(|it| period(Some(it))).transpose()?);
        own.dedup();
        let [period] = own[..] else {
            return Err(invalid("An Expression needs metrics, which must all have its Period."));
        };
        Ok((each, query, period))
    });
    returned.collect()
}
