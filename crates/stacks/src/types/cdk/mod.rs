//! What CDK adds by itself. `helpers` leaves out the functions that would serve these on AWS.

types!(default_security_group, log_retention, metadata);
