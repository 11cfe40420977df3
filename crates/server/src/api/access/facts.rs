//! The condition keys that follow from who calls, from where, and about what.

use std::borrow::Cow;

use model::capacity::Ec2Tags;
use model::iam::Facts;
use model::{Arn, Timestamp};

use super::{Judge, Principal, Question};
use crate::api::ecs::names::{
    CLUSTER, INSTANCE, SERVICE, SERVICE_DEPLOYMENT, SERVICE_REVISION, TASK, TASK_SET,
};

/// It works out only what a policy asks for.
pub struct Context<'a>(pub &'a Judge<'a>, pub &'a Question<'a>);

impl Facts for Context<'_> {
    fn values(&self, key: &str) -> Vec<Cow<'_, str>> {
        let Self(judge, question) = self;
        let given = question.keys.iter().copied().flatten().filter(|(name, _)| name == key);
        let given: Vec<_> = given.map(|(_, value)| value.into()).collect();
        let own = question.action.split(':').next();
        match key.split_once('/').and_then(|(kind, name)| Some((kind.split_once(':')?, name))) {
            _ if !given.is_empty() => given,
            Some((("aws", "principaltag"), name)) => {
                tagged(judge.principal.entity().map(|it| &it.head.tags), name)
            }
            Some(((of, "resourcetag"), name)) if of == "aws" || Some(of) == own => {
                tagged(question.tags.as_ref(), name)
            }
            _ => Vec::from_iter(self.value(key).map(Cow::Owned)),
        }
    }
}

impl Context<'_> {
    fn value(&self, key: &str) -> Option<String> {
        let Self(Judge { account, principal, origin, .. }, question) = self;
        let date = |at: Timestamp| aws::EpochSeconds::from_millis(at.0).spelt();
        let place = || {
            let arn = Arn::parse(question.resource).filter(|arn| arn.service == "ecs")?;
            Some((
                arn.kind,
                arn.parent
                    .unwrap_or_default()
                    .split('/')
                    .chain([arn.name])
                    .filter(|it| !it.is_empty()),
            ))
        };
        Some(match (key, principal) {
            ("aws:currenttime", _) => date(Timestamp::now()),
            ("aws:epochtime", _) => (Timestamp::now().0 / 1000).to_string(),
            ("aws:principalaccount" | "aws:resourceaccount", _) => account.id.clone(),
            ("aws:principalarn", _) => principal.entity()?.arn(account),
            ("aws:principalisawsservice" | "aws:viaawsservice", _) => false.to_string(),
            ("aws:principaltype", Principal::User(_)) => "User".to_owned(),
            ("aws:principaltype", Principal::Role(..)) => "AssumedRole".to_owned(),
            // Not the signature's, which the caller chooses freely.
            ("aws:requestedregion", _) => account.region.clone(),
            ("aws:securetransport", _) => origin.is_tls.to_string(),
            ("aws:sourceip", _) => origin.address?.to_string(),
            ("aws:tokenissuetime", Principal::Role(_, session)) => date(session.issued_at),
            ("aws:userid", _) => principal.user_id(account),
            ("aws:username", Principal::User(user)) => user.head.name.to_string(),
            ("ecs:cluster", _) => match place()? {
                (
                    CLUSTER | INSTANCE | SERVICE | SERVICE_DEPLOYMENT | SERVICE_REVISION | TASK
                    | TASK_SET,
                    mut path,
                ) => account.cluster_arn(path.next()?),
                _ => return None,
            },
            ("ecs:service", _) => match place()? {
                (SERVICE | SERVICE_DEPLOYMENT | SERVICE_REVISION | TASK_SET, mut path) => {
                    account.service_arn(path.next()?, path.next()?)
                }
                _ => return None,
            },
            ("ecs:task", _) if place()?.0 == TASK => question.resource.to_owned(),
            _ => return None,
        })
    }
}

fn tagged<'a>(tags: Option<&'a Ec2Tags>, name: &str) -> Vec<Cow<'a, str>> {
    let named = tags.into_iter().flatten().filter(|(key, _)| key.to_lowercase() == name);
    named.map(|(_, value)| value.into()).collect()
}
