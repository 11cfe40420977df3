"""A registry on loopback."""

import json
import subprocess

from harness import IMAGE, ROOT, docker, free_port, http_get, wait_for

USER, PASSWORD = "ann", "open sesame"
HTPASSWD = "ann:$2y$05$abcdefghijklmnopqrstuupx2xBUC4954936wVIjyyPHmUBFu0wCW"


class Registry:
    def __init__(self, directory):
        self.directory = directory
        self.port = free_port()
        self.host = f"127.0.0.1:{self.port}"
        self.repository = f"{self.host}/app"
        self.images = []
        self.start()

    def start(self, needs_login=False):
        settings = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(self.directory)}},
            "http": {"addr": self.host},
        }
        if needs_login:
            (self.directory / "htpasswd").write_text(HTPASSWD)
            path = str(self.directory / "htpasswd")
            settings["auth"] = {"htpasswd": {"realm": "test", "path": path}}
        config = self.directory / "registry.yml"
        config.write_text(json.dumps(settings))
        self.process = subprocess.Popen([ROOT / ".tools" / "docker-registry", "serve", config])
        wait_for(lambda: http_get(f"http://{self.host}/v2/"))

    def build(self, code):
        """Tags as `latest` a new image that exits with `code`."""
        source = docker("create", IMAGE)
        change = f'CMD ["sh", "-c", "exit {code}"]'
        self.images.append(docker("commit", "--change", change, source, self.repository))
        docker("rm", source)
        return self.images[-1]

    def push(self, code):
        image = self.build(code)
        docker("push", self.repository)
        return image

    def publish(self, code):
        """As `push`, and the host does not keep the image."""
        image = self.push(code)
        docker("rmi", image)
        return image

    def stop(self):
        self.process.kill()
        self.process.wait()
