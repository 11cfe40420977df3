use aws::servicediscovery as api;

use super::prelude::*;

types!(dns_namespace, http_namespace, service);

const TAGGING: Option<Tagging> = Some(Tagging {
    add: Call::of::<api::TagResource>(),
    remove: Call::of::<api::UntagResource>(),
    target: |cx| json!({"ResourceARN": cx.attribute("Arn")}),
});

async fn make(cx: &mut Context, (kind, prefix): (&str, &'static str), more: Value) -> Result<()> {
    let id = cx.make(prefix, more).await?;
    cx.set("Arn", cx.arn("servicediscovery", format_args!("{kind}/{id}")));
    cx.set("Id", &*id);
    cx.identify(id);
    Ok(())
}

async fn describe_namespace(cx: &mut Context, update: Call) -> Result<()> {
    let Some(changes) = cx.changes(&json!({"Description": ""})) else { return Ok(()) };
    cx.send(update, json!({"Id": cx.id(), "Namespace": changes}), None).await.map(drop)
}

async fn delete_namespace(cx: &mut Context) -> Result<()> {
    cx.remove::<api::DeleteNamespace>(json!({"Id": cx.id()})).await
}
