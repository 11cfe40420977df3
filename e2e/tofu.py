"""OpenTofu or Terraform with the stock AWS provider, both from conda-forge."""

import json
import os
import shutil
import subprocess

import pytest

from harness import ROOT

TOOLS = ROOT / ".tools/tofu"


class Tofu:
    """A copy of a stack, with nothing but what `homeport env` prints."""

    def __init__(self, server, stack, directory, program="tofu", **variables):
        if not (TOOLS / "bin" / program).exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("this test needs micromamba")
        self.program, self.variables = TOOLS / "bin" / program, variables
        self.directory = shutil.copytree(stack, directory / "stack")
        # Each program looks for the provider under its own registry's name.
        plugins = directory / "plugins"
        (packaged,) = (TOOLS / "plugins").iterdir()
        for name in (packaged.name, "registry.opentofu.org"):
            shutil.copytree(packaged, plugins / name, copy_function=os.symlink)
        quiet = {
            "CHECKPOINT_DISABLE": "1",
            "TF_CLI_CONFIG_FILE": os.devnull,
            "TF_IN_AUTOMATION": "1",
        }
        self.env = os.environ | server.variables() | quiet
        self.output("init", f"-plugin-dir={plugins}")

    def command(self, verb, *flags):
        given = {f"TF_VAR_{name}": str(value) for name, value in self.variables.items()}
        command = [self.program, verb, "-no-color", *flags]
        options = {"cwd": self.directory, "env": self.env | given, "stdin": subprocess.DEVNULL}
        return subprocess.run(command, **options, capture_output=True, text=True, check=False)

    def output(self, verb, *flags):
        done = self.command(verb, *flags)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr
        return done.stdout

    def apply(self, **changes):
        """Gives the outputs."""
        self.variables |= changes
        self.output("apply", "-auto-approve")
        outputs = json.loads((self.directory / "terraform.tfstate").read_text())["outputs"]
        return {name: each["value"] for name, each in outputs.items()}

    def has_nothing_to_do(self):
        self.output("plan", "-detailed-exitcode")

    def destroy(self):
        self.output("destroy", "-auto-approve")
