//! The machine images that stacks look up. Each is only an id, which an instance driver is handed.

use aws::ec2;
use model::capacity::Ec2Tags;
use serde_json::json;

use super::listing::{Shown, describe, facts};
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler, any_resource};

const OWNER: &str = "591542846629";
const RELEASE: &str = "20260101";

pub struct Image {
    pub id: &'static str,
    /// Its place under `/aws/service/ecs/optimized-ami/`.
    pub path: &'static str,
    /// `RELEASE` goes at the `*`.
    name: &'static str,
}

/// Drivers tell them apart by id, so none changes.
pub const IMAGES: [Image; 7] = [
    Image {
        id: "ami-0ec52023000000001",
        path: "amazon-linux-2023",
        name: "al2023-ami-ecs-hvm-2023.0.*-kernel-6.1-x86_64",
    },
    Image {
        id: "ami-0ec52023000000002",
        path: "amazon-linux-2023/arm64",
        name: "al2023-ami-ecs-hvm-2023.0.*-kernel-6.1-arm64",
    },
    Image {
        id: "ami-0ec52023000000003",
        path: "amazon-linux-2023/gpu",
        name: "al2023-ami-ecs-gpu-hvm-2023.0.*-kernel-6.1-x86_64-ebs",
    },
    Image {
        id: "ami-0ec50002000000001",
        path: "amazon-linux-2",
        name: "amzn2-ami-ecs-hvm-2.0.*-x86_64-ebs",
    },
    Image {
        id: "ami-0ec50002000000002",
        path: "amazon-linux-2/arm64",
        name: "amzn2-ami-ecs-hvm-2.0.*-arm64-ebs",
    },
    Image {
        id: "ami-0ec50002000000003",
        path: "amazon-linux-2/gpu",
        name: "amzn2-ami-ecs-gpu-hvm-2.0.*-x86_64-ebs",
    },
    Image {
        id: "ami-0ec50001000000001",
        path: "amazon-linux",
        name: "amzn-ami-2018.03.*-amazon-ecs-optimized",
    },
];

impl Image {
    pub fn name(&self) -> String {
        self.name.replace('*', RELEASE)
    }

    fn show(&self) -> Shown {
        let view = json!({
            "ImageId": self.id, "Name": self.name(), "OwnerId": OWNER, "ImageOwnerAlias": "amazon", "Public": true,
            "Architecture": if self.path.ends_with("arm64") { "arm64" } else { "x86_64" }, "State": "available",
            "CreationDate": "2026-01-01T00:00:00.000Z", "ImageType": "machine", "VirtualizationType": "hvm",
            "RootDeviceType": "ebs", "RootDeviceName": "/dev/xvda", "Description": "Whatever your instance driver starts for this id",
        });
        (self.id.to_owned(), view, Ec2Tags::new())
    }
}

impl Handler for ec2::DescribeImages {
    /// None is deprecated or disabled.
    const TAKES: &str =
        "Filters ImageIds IncludeDeprecated IncludeDisabled MaxResults NextToken Owners";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let is_owned = |name| crate::api::filters::is_listed(&input.owners, name);
        let all = IMAGES.iter().filter(|_| is_owned("amazon") || is_owned(OWNER)).map(Image::show);
        describe!(
            call,
            input,
            image_ids,
            "Images",
            "InvalidAMIID.NotFound",
            all,
            facts![
                "architecture" => "Architecture",
                "image-id" => "ImageId",
                "image-type" => "ImageType",
                "name" => "Name",
                "owner-alias" => "ImageOwnerAlias",
                "owner-id" => "OwnerId",
                "root-device-type" => "RootDeviceType",
                "state" => "State",
                "virtualization-type" => "VirtualizationType",
            ]
        )
    }
}
