"""What the tests and the benchmark of CloudFormation do."""

import json
import subprocess
from typing import Any

from harness import IMAGE, ROOT, Daemon, wait_for

CDK = ROOT / "e2e/fixtures/cdk"


def build_cdks_image() -> None:
    """Their httpd would sit out every stop timeout."""
    command = ["docker", "build", "--quiet", "--tag=busybox:local", "-"]
    recipe = f"FROM {IMAGE}\nSTOPSIGNAL SIGKILL\n"
    subprocess.run(command, input=recipe, text=True, check=True, capture_output=True)


def parameter(value: Any = "x", **settings: Any) -> dict[str, Any]:
    """The simplest resource."""
    return resource("SSM::Parameter", Type="String", Value=value, **settings)


def resource(kind: str, **properties: Any) -> dict[str, Any]:
    return {"Type": f"AWS::{kind}", "Properties": properties}


def ref(name: str) -> dict[str, str]:
    return {"Ref": name}


class Stack:
    """A template is a text, or its sections."""

    def __init__(self, server: Daemon, name: str, **client: Any) -> None:
        self.api, self.name, self.id = server.client("cloudformation", **client), name, name

    def request(self, template: Any, values: Any = None, **more: Any) -> dict[str, Any]:
        given = [{"ParameterKey": k, "ParameterValue": str(v)} for k, v in (values or {}).items()]
        body = template if isinstance(template, str) else json.dumps(template)
        usual = {"StackName": self.name, "TemplateBody": body, "Parameters": given}
        return usual | {"Capabilities": ["CAPABILITY_NAMED_IAM"]} | more

    def begin(self, template: Any, values: Any = None, **more: Any) -> None:
        self.id = self.api.create_stack(**self.request(template, values, **more))["StackId"]

    def create(self, template: Any, values: Any = None, ends: str = "", **more: Any) -> "Stack":
        self.begin(template, values, **more)
        return self.reaches(ends or "CREATE_COMPLETE")

    def update(self, template: Any, values: Any = None, ends: str = "", **more: Any) -> "Stack":
        self.api.update_stack(**self.request(template, values, **more))
        return self.reaches(ends or "UPDATE_COMPLETE")

    def delete(self, ends: str = "DELETE_COMPLETE", **more: Any) -> "Stack":
        self.api.delete_stack(StackName=self.id, **more)
        return self.reaches(ends)

    def reaches(self, status: str) -> "Stack":
        wait_for(lambda: not self.describe()["StackStatus"].endswith("_IN_PROGRESS"), 150)
        assert self.describe()["StackStatus"] == status, self.failures()
        return self

    def describe(self) -> Any:
        return self.api.describe_stacks(StackName=self.id)["Stacks"][0]

    def outputs(self) -> dict[str, str]:
        return {it["OutputKey"]: it["OutputValue"] for it in self.describe().get("Outputs", [])}

    def ids(self) -> dict[str, str]:
        found = self.api.list_stack_resources(StackName=self.id)["StackResourceSummaries"]
        return {it["LogicalResourceId"]: it.get("PhysicalResourceId") for it in found}

    def events(self) -> list[Any]:
        """The oldest first."""
        pages = self.api.get_paginator("describe_stack_events").paginate(StackName=self.id)
        return [it for page in pages for it in page["StackEvents"]][::-1]

    def reasons(self, name: str | None = None, status: str = "") -> list[str]:
        return [
            f"{it['LogicalResourceId']}: {it['ResourceStatusReason']}"
            for it in self.events()
            if name in (None, it["LogicalResourceId"])
            and it["ResourceStatus"].endswith(status)
            and "ResourceStatusReason" in it
        ]

    def failures(self) -> list[str]:
        return self.reasons(status="_FAILED")
