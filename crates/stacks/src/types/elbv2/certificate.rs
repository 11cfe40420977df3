use aws::elbv2;

use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ElasticLoadBalancingV2::ListenerCertificate",
    request: Call::of::<elbv2::AddListenerCertificates>(),
    passed: "Certificates ListenerArn",
    required: "Certificates ListenerArn",
    replacing: "ListenerArn",
    create: step!(update),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn update(cx: &mut Context) -> Result<()> {
    cx.call::<elbv2::AddListenerCertificates>(cx.request(json!({}))).await?;
    let arns = keys("Certificates", "CertificateArn")(cx.properties());
    cx.identify(format!("{}|{}", cx.text("ListenerArn"), arns.join(",")));
    take(cx, cx.removed(list("Certificates"))).await
}

async fn delete(cx: &mut Context) -> Result<()> {
    take(cx, cx.held(list("Certificates"))).await
}

async fn take(cx: &mut Context, all: Vec<Value>) -> Result<()> {
    for certificate in all {
        let input = json!({"ListenerArn": cx.get("ListenerArn"), "Certificates": [certificate]});
        cx.withdraw(Call::of::<elbv2::RemoveListenerCertificates>(), input).await?;
    }
    Ok(())
}
