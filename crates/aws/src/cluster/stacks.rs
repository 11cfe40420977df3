//! Stacks, as the command line and the console show them. They are of no cluster.

use super::{Cluster, Result};
use crate::client::CallError;
use crate::cloudformation::*;

impl Cluster<'_> {
    pub async fn stacks(&self) -> Result<Vec<Stack>> {
        let (mut all, mut request) = (Vec::new(), DescribeStacksInput::default());
        loop {
            let page = self.call::<DescribeStacks>(request.clone()).await?;
            all.extend(page.stacks.into_iter().flatten());
            request.next_token = page.next_token;
            if request.next_token.is_none() {
                return Ok(all);
            }
        }
    }

    pub async fn stack(&self, name_or_arn: &str) -> Result<Option<Stack>> {
        let request =
            DescribeStacksInput { stack_name: Some(name_or_arn.to_owned()), next_token: None };
        match self.call::<DescribeStacks>(request).await {
            Err(CallError::Refused(error)) if error.code == "ValidationError" => Ok(None),
            found => Ok(found?.stacks.into_iter().flatten().next()),
        }
    }

    pub async fn stack_resources(&self, stack: &str) -> Result<Vec<StackResourceSummary>> {
        let (mut all, mut next_token) = (Vec::new(), None);
        loop {
            let page = self
                .call::<ListStackResources>(ListStackResourcesInput {
                    stack_name: stack.to_owned(),
                    next_token,
                })
                .await?;
            all.extend(page.stack_resource_summaries.into_iter().flatten());
            next_token = page.next_token;
            if next_token.is_none() {
                return Ok(all);
            }
        }
    }

    /// The newest first, back to the one that has been seen.
    pub async fn stack_events(
        &self,
        stack: &str,
        seen: Option<&str>,
        most: usize,
    ) -> Result<Vec<StackEvent>> {
        let (mut all, mut next_token) = (Vec::new(), None);
        loop {
            let page = self
                .call::<DescribeStackEvents>(DescribeStackEventsInput {
                    stack_name: stack.to_owned(),
                    next_token,
                })
                .await?;
            for event in page.stack_events.into_iter().flatten() {
                if Some(&*event.event_id) == seen || all.len() == most {
                    return Ok(all);
                }
                all.push(event);
            }
            next_token = page.next_token;
            if next_token.is_none() {
                return Ok(all);
            }
        }
    }
}

impl Stack {
    pub fn status(&self) -> &'static str {
        self.stack_status.as_str()
    }

    pub fn is_busy(&self) -> bool {
        self.stack_status != StackStatus::ReviewInProgress
            && self.status().ends_with("_IN_PROGRESS")
    }

    pub fn arn(&self) -> &str {
        self.stack_id.as_deref().unwrap_or(&self.stack_name)
    }
}
