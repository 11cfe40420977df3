use std::time::Duration;

use aws::{EpochSeconds, Error, sts};
use model::iam::{Policy, Verdict};

use super::access::sessions::Session;
use super::access::{Demand, Needs, Principal, Question, roles};
use super::errors::{Result, invalid};
use super::handler::{Call, Handler, Route, any_resource};

/// For a role that another role assumes, too.
const USUAL_SECONDS: u32 = 3600;
const LEAST_SECONDS: u32 = 900;
/// They travel in each request's headers.
const LONGEST_SESSION_POLICY: usize = 2048;
const MOST_SESSION_POLICIES: usize = 10;

pub fn routes() -> Vec<Route> {
    vec![Route::to::<sts::AssumeRole>(), Route::to::<sts::GetCallerIdentity>()]
}

impl Handler for sts::GetCallerIdentity {
    const TAKES: &str = "";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    fn also_needs(_: &Self::Input, _: &Call, needs: &mut Needs) -> Result<()> {
        needs.demand = Demand::Signed;
        Ok(())
    }

    async fn handle(call: Call, _: Self::Input) -> Result<Self::Output> {
        let (account, arn) = (Some(call.account().id.clone()), Some(call.caller_arn()));
        Ok(sts::GetCallerIdentityResponse {
            user_id: Some(call.principal.user_id(call.account())),
            account,
            arn,
        })
    }
}

impl Handler for sts::AssumeRole {
    const TAKES: &str = "DurationSeconds ExternalId Policy PolicyArns RoleArn RoleSessionName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![roles::role_arn(call, &input.role_arn)])
    }

    /// A trust policy that names the caller is enough. One that names the account leaves it to the
    /// caller's own policies.
    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        let (judge, account, resource) = (call.judge(), call.account(), needs.resources.concat());
        let verdicts =
            call.seen.role(&input.role_arn).zip(call.principal.entity()).map(|(role, caller)| {
                let tags = Some(role.head.tags.clone());
                let question = Question {
                    action: &call.action,
                    resource: &resource,
                    keys: &[needs.keys()],
                    tags,
                    ..Question::default()
                };
                [[&caller.arn(account), &call.caller_arn()], [&account.root_arn(), &account.id]]
                    .map(|[first, second]| judge.trust(role, &[first, second], &question))
            });
        needs.demand = match verdicts.unwrap_or_default() {
            [Verdict::Allow, Verdict::Allow | Verdict::Silent] => Demand::NotDenied,
            [Verdict::Silent, Verdict::Allow] => Demand::Allowed,
            _ => {
                return Err(judge
                    .denial(&call.action, &resource, "its trust policy does not allow it")
                    .into());
            }
        };
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (name, arn) = (input.role_session_name, input.role_arn);
        let role = call
            .seen
            .role(&arn)
            .ok_or_else(|| call.judge().denial(&call.action, &arn, "there is no such role"))?;
        if !(2..=64).contains(&name.len())
            || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b"+=,.@_-".contains(&b))
        {
            return Err(invalid("RoleSessionName has 2 to 64 letters, digits and +=,.@_-."));
        }
        let (most, task, user) = match &call.principal {
            Principal::Role(_, earlier) => (USUAL_SECONDS, earlier.task, earlier.user.clone()),
            other => (
                role.longest_session_seconds,
                None,
                other.entity().map(|it| (it.head.name.clone(), it.head.id.clone())),
            ),
        };
        let seconds =
            input.duration_seconds.map_or(Some(USUAL_SECONDS), |asked| asked.try_into().ok());
        let seconds = seconds.filter(|seconds| (LEAST_SECONDS..=most).contains(seconds));
        let seconds = seconds.ok_or_else(|| {
            invalid(format!("DurationSeconds must be from {LEAST_SECONDS} to {most}."))
        })?;
        let mut session = Session::new(role, name, Duration::from_secs(seconds.into()));
        (session.task, session.user) = (task, user);
        let managed = input.policy_arns.unwrap_or_default();
        if managed.len() > MOST_SESSION_POLICIES
            || input.policy.as_ref().is_some_and(|it| it.len() > LONGEST_SESSION_POLICY)
        {
            let limits = format!(
                "Policy has {LONGEST_SESSION_POLICY} bytes at most, and PolicyArns {MOST_SESSION_POLICIES} items."
            );
            return Err(Error::new("PackedPolicyTooLarge", limits).into());
        }
        session.policy = input
            .policy
            .map(|text| super::iam::policy(Policy::of_permissions, &text))
            .transpose()?;
        for each in managed {
            session.managed.push(call.seen.policy_at(&each.arn.unwrap_or_default())?.key());
        }
        let (key, expiration) = (
            call.shared.api.sessions.issue(&session),
            EpochSeconds::from_millis(session.expires_at.0),
        );
        let assumed = Principal::Role(role.clone(), session.into());
        Ok(sts::AssumeRoleResponse {
            assumed_role_user: Some(sts::AssumedRoleUser {
                arn: assumed.arn(call.account()),
                assumed_role_id: assumed.user_id(call.account()),
            }),
            credentials: Some(sts::Credentials {
                access_key_id: key.id,
                secret_access_key: key.secret,
                session_token: key.session_token.unwrap_or_default(),
                expiration,
            }),
            ..Default::default()
        })
    }
}
