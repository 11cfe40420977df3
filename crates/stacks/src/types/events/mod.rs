use super::prelude::*;

types!(connection, destination, rule);

/// For a connection or a destination, which `describe` gives with its ARN as `member`.
async fn make(cx: &mut Context, describe: Call, member: &str) -> Result<()> {
    let resource = cx.make("events:", json!({"Name": cx.name()})).await?;
    cx.identify(cx.name());
    cx.set("ArnForPolicy", cx.arn("events", resource.trim_start_matches("events:")));
    let found = cx.send(describe, json!({"Name": cx.id()}), None).await?;
    cx.set("Arn", text(&found[member]));
    cx.set("SecretArn", text(&found["SecretArn"]));
    Ok(())
}
