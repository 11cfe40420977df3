"""Clients that call any server, and record what they were told."""

import itertools
import time

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from steps import container

CONFIG = Config(retries={"total_max_attempts": 1}, connect_timeout=1, read_timeout=8)
PARAMETER = "/chaos/register"


class History:
    def __init__(self):
        self.entries = []

    def add(self, what, **facts):
        self.entries.append({"what": what, "ended": time.monotonic()} | facts)


class Client:
    """Each method but `call` is one client's work, which goes on until `stop` is set."""

    def __init__(self, apis, history, random, stop):
        self.apis, self.history, self.random, self.stop = apis, history, random, stop

    def call(self, service, operation, /, **request):
        """None if the outcome is unknown."""
        entry = {"operation": operation, "request": request, "began": time.monotonic()}
        try:
            reply = getattr(self.random.choice(self.apis[service]), operation)(**request)
        except ClientError as error:
            is_refused = error.response["ResponseMetadata"]["HTTPStatusCode"] < 500
            self.history.add("refused" if is_refused else "unknown", error=str(error), **entry)
        except BotoCoreError as error:
            self.history.add("unknown", error=str(error), **entry)
        else:
            del reply["ResponseMetadata"]
            self.history.add("ok", reply=reply, **entry)
            return reply
        return None

    def insist(self, service, operation, /, **request):
        for _ in range(600):
            if reply := self.call(service, operation, **request):
                return reply
            time.sleep(0.2)
        raise TimeoutError(f"{operation} was never answered")

    def names(self, pause):
        prefix = f"{self.random.getrandbits(32):x}"
        for number in itertools.count():
            if self.stop.wait(pause):
                return
            yield f"{prefix}-{number}"

    def write_register(self):
        for value in self.names(0.05):
            self.call("ssm", "put_parameter", Name=PARAMETER, Value=value, Overwrite=True)

    def read_register(self):
        for _ in self.names(0.05):
            self.call("ssm", "get_parameter", Name=PARAMETER)

    def register_definitions(self):
        for name in self.names(0.1):
            own = [container(name=name)]
            self.call("ecs", "register_task_definition", family="set", containerDefinitions=own)

    def run_tasks(self):
        for token in self.names(1):
            request = {"taskDefinition": "job", "clientToken": token, "startedBy": token}
            # The second is what a client does when the answer to the first is lost.
            self.call("ecs", "run_task", **request)
            for task in self.insist("ecs", "run_task", **request)["tasks"]:
                self.call("ecs", "describe_tasks", tasks=[task["taskArn"]])
                self.stop.wait(1)
                self.insist("ecs", "stop_task", task=task["taskArn"])

    def deploy(self):
        for _ in self.names(10):
            change = {"desiredCount": self.random.randint(1, 3), "forceNewDeployment": True}
            self.call("ecs", "update_service", service="rolling", **change)
