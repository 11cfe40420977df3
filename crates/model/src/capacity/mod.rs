//! Where hosts come from: providers, what their groups launch, and how large that is.

mod instance_types;
mod launch;
mod strategy;

pub use instance_types::{InstanceType, InstanceTypes};
pub use launch::{
    Ec2Tags, LaunchData, LaunchSource, MetadataOptions, MixedPolicy, Origin, Override,
    TemplateReference, check_ec2_tags,
};
pub use strategy::{FARGATE_PROVIDERS, ProviderStrategy, Share, Split};
