//! The agent's end of the connection: each task's latest report, sent until it is acknowledged.

use std::time::Duration;

use model::{TaskReport, Timestamp};

use crate::retry::Alarm;

const RESEND_AFTER: Duration = Duration::from_secs(2);

pub type MessageId = u64;

/// A report is whole, so a newer one makes every older one needless and nothing queues up.
#[derive(Default)]
pub struct Delivery {
    /// What the server is known to have.
    acknowledged: Option<TaskReport>,
    in_flight: Option<InFlight>,
}

struct InFlight {
    message: MessageId,
    report: TaskReport,
    resend_at: Timestamp,
}

impl Delivery {
    pub fn of_known(report: TaskReport) -> Self {
        Self { acknowledged: Some(report), in_flight: None }
    }

    /// The id under which to send `report` now, if it should be sent.
    pub fn offer(
        &mut self,
        report: &TaskReport,
        last_message: &mut MessageId,
        now: Timestamp,
        alarm: &mut Alarm,
    ) -> Option<MessageId> {
        let message = match &self.in_flight {
            None if self.acknowledged.as_ref() == Some(report) => return None,
            // The same id, so that a slow acknowledgement still counts.
            Some(sent) if sent.report == *report => {
                alarm.has_come(sent.resend_at, now).then_some(sent.message)?
            }
            _ => {
                *last_message += 1;
                *last_message
            }
        };
        let resend_at = now + RESEND_AFTER;
        alarm.has_come(resend_at, now);
        self.in_flight = Some(InFlight { message, report: report.clone(), resend_at });
        Some(message)
    }

    /// The report that `message` carried, if it is this task's latest.
    pub fn acknowledge(&mut self, message: MessageId) -> Option<&TaskReport> {
        let sent = self.in_flight.take_if(|sent| sent.message == message)?;
        Some(self.acknowledged.insert(sent.report))
    }
}
