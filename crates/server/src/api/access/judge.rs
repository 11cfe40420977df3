//! The decision: a denial outranks an allowance, and without an allowance the answer is no.

use aws::Error;
use control::State;
use control::identity::entities::Entity;
use model::Account;
use model::capacity::Ec2Tags;
use model::iam::{Policy, Request, Statements, Target, Verdict};

use super::facts::Context;
use super::needs::Keys;
use super::{Demand, Needs, Principal, hosts, tags};
use crate::api::errors::{Result, invalid};
use crate::api::handler::Call;
use crate::reach::Origin;

pub const DENIED: &str = "AccessDeniedException";
/// These bound the work of matching. No operation takes more.
pub const MOST_RESOURCES: usize = 1000;
const MOST_KEYS: usize = 500;
const LONGEST_TEXT: usize = 2300;

pub struct Judge<'a> {
    pub state: &'a State,
    pub account: &'a Account,
    pub principal: &'a Principal,
    pub origin: &'a Origin,
}

#[derive(Default)]
pub struct Question<'a> {
    pub action: &'a str,
    pub resource: &'a str,
    pub demand: Demand,
    pub keys: &'a [&'a Keys],
    /// The resource's, if any policy reads them.
    pub tags: Option<Ec2Tags>,
    pub log_stream: &'a str,
}

/// What a caller's policies say of one action.
struct Grants<'a> {
    own: Statements<'a>,
    /// A session that has policies may do only what they allow too.
    session: Option<Statements<'a>>,
}

impl Call {
    pub fn judge(&self) -> Judge<'_> {
        Judge {
            state: &self.seen,
            account: self.account(),
            principal: &self.principal,
            origin: &self.origin,
        }
    }

    pub async fn authorize(&self, needs: &Needs) -> Result<()> {
        if matches!(self.principal, Principal::Root) || needs.demand == Demand::Signed {
            return Ok(());
        }
        let mut texts = needs.resources.iter().chain(needs.keys.iter().map(|(_, value)| value));
        if needs.resources.len() > MOST_RESOURCES
            || needs.keys.len() > MOST_KEYS
            || needs.log_stream.len() > LONGEST_TEXT
            || texts.any(|it| it.len() > LONGEST_TEXT)
        {
            return Err(invalid(
                "The request has too many names or tags, or one that is too long.",
            ));
        }
        let (judge, none) = (self.judge(), Keys::new());
        // A request that names nothing is still a use of its action.
        let own = needs
            .resources
            .iter()
            .map(String::as_str)
            .chain(needs.resources.is_empty().then_some("*"));
        let own = own.map(|resource| (needs.action.as_str(), resource, &none));
        let further = needs.further.iter().map(|it| (it.action, it.resource.as_str(), &it.keys));
        let (all, reads_tags): (Vec<_>, _) = (own.chain(further).collect(), judge.reads_tags());
        let mut latest = (needs.action.as_str(), judge.grants(&needs.action));
        for (action, resource, keys) in all {
            if action != latest.0 {
                latest = (action, judge.grants(action));
            }
            let tags = if reads_tags { tags::anywhere(self, resource).await? } else { None };
            let (demand, log_stream) = (needs.demand, &needs.log_stream);
            let keys = &[&needs.keys, keys];
            let question = Question { action, resource, demand, keys, tags, log_stream };
            judge.check_by(&latest.1, &question)?;
        }
        Ok(())
    }

    /// For a request that is malformed. One who could never make it is told only that.
    pub fn check_possible(&self, action: &str) -> Result<()> {
        let (judge, lower) = (self.judge(), action.to_lowercase());
        let is_possible = match self.principal {
            Principal::User(_) | Principal::Role(..) => {
                judge.own_policies().any(|it| it.may_allow(&lower))
            }
            Principal::Host(_) | Principal::Joiner(_) => hosts::ACTIONS.contains(&action),
            Principal::Root => true,
        };
        if is_possible {
            Ok(())
        } else {
            Ok(judge.check(&Question { action, resource: "*", ..Question::default() })?)
        }
    }

    /// For what a host's own key may do, and no other may do in its place.
    pub fn check_is_host(&self, instance: Option<model::InstanceId>, resource: &str) -> Result<()> {
        match instance.is_some_and(|id| self.principal.signer().may_be(&self.seen, id)) {
            true => Ok(()),
            false if matches!(self.principal, Principal::Root) => Ok(()),
            false => {
                Err(self.judge().denial(&self.action, resource, "it is another host's").into())
            }
        }
    }
}

impl Judge<'_> {
    pub fn check(&self, question: &Question<'_>) -> std::result::Result<(), Error> {
        self.check_by(&self.grants(question.action), question)
    }

    fn check_by(
        &self,
        grants: &Grants<'_>,
        question: &Question<'_>,
    ) -> std::result::Result<(), Error> {
        let because = match (self.verdict_by(grants, question), self.principal.entity()) {
            (Verdict::Allow, _) => return Ok(()),
            (Verdict::Deny, _)
                if question
                    .keys
                    .iter()
                    .copied()
                    .flatten()
                    .any(|(name, value)| name == "homeport:host-access" && value == "true") =>
            {
                "a policy has an explicit deny. The task could reach its host, as with the host's network or paths, which a deploy-only user needs --host-access for"
            }
            (Verdict::Deny, _) => "a policy has an explicit deny",
            (Verdict::Silent, Some(_)) => "no policy allows it",
            (Verdict::Silent, None) => "a host's key serves only that host and its tasks",
        };
        Err(self.denial(question.action, question.resource, because))
    }

    pub fn denial(&self, action: &str, resource: &str, because: &str) -> Error {
        let caller = self.principal.arn(self.account);
        Error::new(
            DENIED,
            format!(
                "User: {caller} is not authorized to perform: {action} on resource: {resource} because {because}"
            ),
        )
    }

    pub fn verdict(&self, question: &Question<'_>) -> Verdict {
        self.verdict_by(&self.grants(question.action), question)
    }

    fn verdict_by(&self, grants: &Grants<'_>, question: &Question<'_>) -> Verdict {
        let is_allowed = match self.principal {
            Principal::Root => true,
            Principal::User(_) | Principal::Role(..) => return self.by_policies(grants, question),
            Principal::Host(key) => hosts::key_may(self, &key.berth, question),
            Principal::Joiner(token) => hosts::token_may(self, &token.berth, question),
        };
        if is_allowed { Verdict::Allow } else { Verdict::Silent }
    }

    /// Of a resource in the state, if they can matter.
    pub fn tags_of(&self, resource: &str) -> Option<Ec2Tags> {
        self.reads_tags().then(|| tags::in_state(self.state, resource)).flatten()
    }

    /// What a role's trust policy says of a caller with these names.
    pub fn trust(&self, role: &Entity, names: &[&str], question: &Question<'_>) -> Verdict {
        let request = Request {
            action: "sts:assumerole",
            target: Target::Principal(names),
            facts: &Context(self, question),
        };
        role.trust.as_ref().map(|policy| policy.judge(&request)).unwrap_or_default()
    }

    fn grants(&self, action: &str) -> Grants<'_> {
        let (action, mut session) = (action.to_lowercase(), self.session_policies().peekable());
        Grants {
            own: Statements::covering(&action, self.own_policies()),
            session: session
                .peek()
                .is_some()
                .then(|| Statements::covering(&action, session.flatten())),
        }
    }

    fn by_policies(&self, grants: &Grants<'_>, question: &Question<'_>) -> Verdict {
        let (service, resource) = (question.action.get(..5).unwrap_or_default(), question.resource);
        let is_log_group = service.eq_ignore_ascii_case("logs:") && resource != "*";
        let stream = is_log_group.then(|| format!("{resource}:log-stream:{}", question.log_stream));
        let arns = [resource, stream.as_deref().unwrap_or(resource)];
        let target = Target::Resource(&arns[..=usize::from(is_log_group)]);
        let facts = Context(self, question);
        let least =
            if question.demand == Demand::Allowed { Verdict::Silent } else { Verdict::Allow };
        let own = grants.own.judge(&target, &facts).max(least);
        match &grants.session {
            Some(limit) if own == Verdict::Allow => limit.judge(&target, &facts),
            _ => own,
        }
    }

    fn own_policies(&self) -> impl Iterator<Item = &Policy> {
        self.principal.entity().into_iter().flat_map(|entity| self.state.policies_of(entity))
    }

    /// One that has been deleted is `None`, and allows nothing.
    fn session_policies(&self) -> impl Iterator<Item = Option<&Policy>> {
        let session =
            if let Principal::Role(_, session) = self.principal { Some(session) } else { None };
        session.into_iter().flat_map(|session| {
            let managed = session.managed.iter().map(|key| self.state.policy(key)?.document());
            session.policy.iter().map(Some).chain(managed)
        })
    }

    fn reads_tags(&self) -> bool {
        self.own_policies()
            .chain(self.session_policies().flatten())
            .any(Policy::reads_resource_tags)
    }
}
