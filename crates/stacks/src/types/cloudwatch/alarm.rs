use aws::cloudwatch;

use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::CloudWatch::Alarm",
    request: Call::of::<cloudwatch::PutMetricAlarm>(),
    passed: "ActionsEnabled AlarmActions AlarmDescription AlarmName ComparisonOperator DatapointsToAlarm Dimensions \
        EvaluateLowSampleCountPercentile EvaluationPeriods ExtendedStatistic InsufficientDataActions MetricName Metrics \
        Namespace OKActions Period Statistic Threshold TreatMissingData Unit",
    required: "ComparisonOperator EvaluationPeriods",
    replacing: "AlarmName",
    naming: "AlarmName",
    attributes: "Arn",
    tagging: Some(Tagging {
        add: Call::of::<cloudwatch::TagResource>(),
        remove: Call::of::<cloudwatch::UntagResource>(),
        target: |cx| json!({"ResourceARN": cx.attribute("Arn")}),
    }),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    cx.make("cloudwatch:", json!({"AlarmName": cx.name()})).await?;
    cx.identify(cx.name());
    cx.set("Arn", cx.arn("cloudwatch", format_args!("alarm:{}", cx.id())));
    Ok(())
}

async fn update(cx: &mut Context) -> Result<()> {
    cx.call::<cloudwatch::PutMetricAlarm>(cx.request(json!({"AlarmName": cx.id()}))).await.map(drop)
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<cloudwatch::DeleteAlarms>(json!({"AlarmNames": [cx.id()]})).await
}
