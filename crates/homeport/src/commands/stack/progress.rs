//! A stack's events, as they come.

use std::time::Duration;

use anyhow::{Context as _, Result};
use aws::cloudformation::{Stack, StackEvent};

use crate::cli::user::Waiting;
use crate::commands::context::Context;
use crate::commands::output::{json_line, write};

pub struct Progress<'a> {
    context: &'a Context,
    arn: String,
    seen: Option<String>,
    /// Whether the events are what the command was asked for.
    is_result: bool,
    /// What set off a rollback.
    pub first_failure: Option<String>,
}

pub async fn events(context: &Context, stack: &Stack, follows: bool) -> Result<()> {
    let mut progress = Progress {
        context,
        arn: stack.arn().to_owned(),
        seen: None,
        is_result: true,
        first_failure: None,
    };
    progress.follow(&Waiting { detach: !follows, timeout: Duration::MAX }).await.map(drop)
}

impl<'a> Progress<'a> {
    pub async fn from_now(context: &'a Context, arn: &str) -> Result<Self> {
        let seen = context.cluster().stack_events(arn, None, 1).await?.pop().map(|it| it.event_id);
        Ok(Self { context, arn: arn.to_owned(), seen, is_result: false, first_failure: None })
    }

    /// Gives the stack as it came to rest or, if the command is detached, as it is.
    pub async fn follow(&mut self, waiting: &Waiting) -> Result<Stack> {
        let at_rest = waiting.until("for the stack", async || {
            Ok(Some(self.look().await?).filter(|it| !it.is_busy()))
        });
        match at_rest.await? {
            Some(stack) => Ok(stack),
            None => self.look().await,
        }
    }

    async fn look(&mut self) -> Result<Stack> {
        // The stack first, so that no event of one that is at rest is missed.
        let api = self.context.cluster();
        let stack = api.stack(&self.arn).await?.context("the stack has gone")?;
        for event in
            api.stack_events(&self.arn, self.seen.as_deref(), usize::MAX).await?.into_iter().rev()
        {
            self.tell(&event);
            self.seen = Some(event.event_id);
        }
        Ok(stack)
    }

    fn tell(&mut self, event: &StackEvent) {
        let [name, status, reason] =
            [&event.logical_resource_id, &event.resource_status, &event.resource_status_reason]
                .map(|it| it.as_deref().unwrap_or_default());
        if self.first_failure.is_none() && status.contains("ROLLBACK") {
            self.first_failure = Some(reason.to_owned());
        }
        if self.is_result && self.context.out.is_json {
            return write(json_line(event));
        }
        let (time, id) =
            (event.timestamp.spelt(), event.physical_resource_id.as_deref().unwrap_or_default());
        let time =
            if self.is_result { time.get(..19) } else { time.get(11..19) }.unwrap_or_default();
        let reason = if reason.is_empty() && status == "DELETE_SKIPPED" {
            format!("{id} stays.")
        } else {
            reason.to_owned()
        };
        self.context.out.say(format!("{time}  {status:<18}  {name}  {reason}").trim_end());
    }
}
