use aws::iam;

use super::prelude::*;

types!(instance_profile, managed_policy, policy, role, role_policy, user, user_policy);

const POLICIES: (&str, &aws::shape::Shape) = ("Policies", &shape!([PolicyDocument PolicyName;]));

/// What can have policies.
struct Holder {
    /// The property that lists some, and the parameter that names one.
    list: &'static str,
    key: &'static str,
    put: Call,
    delete: Call,
    attach: Call,
    detach: Call,
}

const ROLE: Holder = Holder {
    list: "Roles",
    key: "RoleName",
    put: Call::of::<iam::PutRolePolicy>(),
    delete: Call::of::<iam::DeleteRolePolicy>(),
    attach: Call::of::<iam::AttachRolePolicy>(),
    detach: Call::of::<iam::DetachRolePolicy>(),
};

const USER: Holder = Holder {
    list: "Users",
    key: "UserName",
    put: Call::of::<iam::PutUserPolicy>(),
    delete: Call::of::<iam::DeleteUserPolicy>(),
    attach: Call::of::<iam::AttachUserPolicy>(),
    detach: Call::of::<iam::DetachUserPolicy>(),
};

impl Holder {
    /// Gives a role or a user its `Policies` and `ManagedPolicyArns`.
    async fn furnish(&self, cx: &mut Context) -> Result<()> {
        for policy in cx.added(list("Policies")) {
            cx.send(self.put, merge(policy, json!({self.key: cx.id()})), None).await?;
        }
        for arn in cx.added(list("ManagedPolicyArns")) {
            cx.send(self.attach, json!({self.key: cx.id(), "PolicyArn": arn}), None).await?;
        }
        self.take(
            cx,
            cx.removed(keys("Policies", "PolicyName")),
            cx.removed(list("ManagedPolicyArns")),
        )
        .await
    }

    async fn strip(&self, cx: &mut Context) -> Result<()> {
        self.take(cx, cx.held(keys("Policies", "PolicyName")), cx.held(list("ManagedPolicyArns")))
            .await
    }

    async fn take(&self, cx: &mut Context, names: Vec<String>, arns: Vec<Value>) -> Result<()> {
        for name in names {
            self.delete_policy(cx, json!({self.key: cx.id(), "PolicyName": name})).await?;
        }
        for arn in arns {
            cx.withdraw(self.detach, json!({self.key: cx.id(), "PolicyArn": arn})).await?;
        }
        Ok(())
    }

    /// For a resource that is one inline policy of one holder.
    async fn put_own(&self, cx: &mut Context) -> Result<()> {
        cx.send(self.put, cx.request(json!({})), None).await?;
        cx.identify(format!("{}|{}", cx.text("PolicyName"), cx.text(self.key)));
        Ok(())
    }

    async fn delete_own(&self, cx: &mut Context) -> Result<()> {
        self.delete_policy(cx, self.copy(cx.get(self.key), cx.properties())).await
    }

    /// The parameters that name one holder's copy of an inline policy.
    fn copy(&self, holder: &Value, policy: &Value) -> Value {
        json!({self.key: text(holder), "PolicyName": text(&policy["PolicyName"])})
    }

    /// Of a role or a user.
    fn holdings(&self, id: &str, own: &Value) -> Vec<String> {
        items(&own["Policies"]).iter().map(|it| self.copy(&id.into(), it).to_string()).collect()
    }

    async fn delete_policy(&self, cx: &mut Context, copy: Value) -> Result<()> {
        if cx.held_by_others.contains(&copy.to_string()) {
            Ok(())
        } else {
            cx.withdraw(self.delete, copy).await
        }
    }
}

/// Creates it under its name, and gives its ARN.
async fn make(cx: &mut Context, kind: &str, key: &str) -> Result<String> {
    let name = cx.name();
    cx.make("", json!({key: name})).await?;
    cx.identify(&name);
    Ok(cx.arn("iam", format_args!("{kind}{}{name}", cx.text_or("Path", "/"))))
}
