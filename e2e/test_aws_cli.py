import json
import subprocess
import sys
from pathlib import Path

from steps import container

SCRIPT = """
eval "$(homeport env)"
aws ecs register-task-definition --cli-input-json "$1" >/dev/null
task=$(aws ecs run-task --task-definition job --query 'tasks[0].taskArn' --output text)
aws ecs wait tasks-stopped --tasks "$task"
aws ecs describe-tasks --tasks "$task" --query 'tasks[0].containers[0].exitCode'
"""


def test_a_shell_script_sees_the_true_exit_code(daemon):
    awkward = {
        "HOMEPORT_ROOT_ACCESS_KEY_ID": "given",
        "HOMEPORT_ROOT_SECRET_ACCESS_KEY": "it's $(false) \\ \"",
    }
    up = daemon("up", env=awkward).start()
    path = f"{up.binary.parent}:{Path(sys.executable).parent}:{up.env['PATH']}"
    env = up.env | {"PATH": path, "AWS_PROFILE": "production", "AWS_SESSION_TOKEN": "stale"}
    definition = json.dumps({"family": "job", "containerDefinitions": [container("exit 7")]})
    assert subprocess.check_output(["sh", "-ec", SCRIPT, "sh", definition], env=env) == b"7\n"
    assert not (up.data / "server" / "root-key.json").exists()
