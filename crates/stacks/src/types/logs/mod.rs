use aws::logs;

use super::prelude::*;

types!(group, stream);

/// Logs have a store of their own, so no receipt can share their commit. `listed` finds the name, if it is taken.
async fn make(
    cx: &mut Context,
    create: (Call, Value),
    listed: (Call, Value),
    path: &str,
) -> Result<()> {
    let name = cx.name();
    if name != cx.new_name() && !cx.has_passed("free")? {
        if *at(&cx.send(listed.0, listed.1, None).await?, path) == name {
            return Err(invalid(format!("{name} already exists.")));
        }
        cx.pass("free").await?;
    }
    unless_there(cx.send(create.0, create.1, None).await)?;
    cx.identify(name);
    Ok(())
}

pub async fn set_retention(cx: &mut Context, group: &str) -> Result<()> {
    let target = json!({"LogGroupName": group});
    match cx.get("RetentionInDays") {
        Value::Null => cx.call::<logs::DeleteRetentionPolicy>(target).await,
        _ => cx.call::<logs::PutRetentionPolicy>(merge(target, cx.pick("RetentionInDays"))).await,
    }
    .map(drop)
}
