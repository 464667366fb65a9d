"""Does to the container image what containerlab does for `kind: linux`, in a testbed's namespaces."""

import json
import os
import shlex
import signal

import yaml

from routelet._testbed import wait_until
from routelet._testbed.process import run
from support.container import Container

GATEWAY = "172.20.20.1"


def unpack(archive, directory):
    """The archive as an OCI runtime's bundle. Both tools check its digests."""
    image = f"{directory}/layout:image"
    run("skopeo", "copy", f"docker-archive:{archive}:routelet:latest", f"oci:{image}", timeout=600)
    run("umoci", "unpack", "--image", image, directory / "bundle", timeout=600)
    return directory / "bundle"


class Node(Container):
    """Its eth0 has an address and a default route, and leads to `management`."""

    def __init__(self, deployment, name, links, command=(), binds=()):
        process = json.loads((deployment.bundle / "config.json").read_text())["process"]
        variables = dict(each.split("=", 1) for each in process["env"]) | {"CLAB_INTFS": links}
        directory = deployment.directory / name
        super().__init__(
            deployment.bundle / "rootfs", directory, hostname=name, variables=variables, binds=binds
        )
        self.command = command or process["args"]
        self.namespace = deployment.testbed.namespace(name)
        self.management = deployment.testbed.namespace(f"{name}-management")
        eth0 = self.namespace.at("eth0", "172.20.20.2/24")
        deployment.testbed.link(eth0, self.management.at("bridge0", f"{GATEWAY}/24"))
        self.namespace.ip(f"route add default via {GATEWAY}")
        self.boot()

    def boot(self):
        self.start(self.command, self.namespace)

    def stop(self):
        """As `docker stop` does, but with more patience. Gives the exit status."""
        os.kill(self.pid, signal.SIGTERM)
        return self.process.wait(60)

    def await_success(self, script):
        wait_until(lambda: not self.exec(script, check=False).returncode, f"`{script}`", 120)

    def await_log(self, text):
        wait_until(lambda: text in self.process.log(), f"the log to say {text!r}", 60)


class Deployment:
    """Nodes start first, and their links are plugged in afterwards."""

    def __init__(self, testbed, bundle, directory):
        self.testbed, self.bundle, self.directory = testbed, bundle, directory
        self.nodes = {}

    def node(self, name, links=0, **options):
        self.nodes[name] = Node(self, name, links, **options)
        return self.nodes[name]

    def link(self, *endpoints):
        ends = [endpoint.split(":") for endpoint in endpoints]
        one, other = (self.nodes[name].namespace for name, _ in ends)
        one.ip(f"link add clab-new mtu 9500 type veth peer name clab-new mtu 9500 netns {other.name}")
        for name, device in ends:
            self.nodes[name].namespace.ip(f"link set clab-new name {device}", f"link set {device} up")

    def deploy(self, file):
        topology = yaml.safe_load(file.read_text())["topology"]
        endpoints = [end for link in topology["links"] for end in link["endpoints"]]
        nodes = {name: topology["defaults"] | node for name, node in topology["nodes"].items()}
        for name, node in nodes.items():
            assert (node["kind"], node["image"]) == ("linux", "routelet:latest")
            binds = (bind.split(":") for bind in node.get("binds", ()))
            self.node(
                name,
                sum(end.startswith(f"{name}:") for end in endpoints),
                command=shlex.split(f"{node.get('entrypoint', '')} {node.get('cmd', '')}"),
                binds={inside: file.parent / outside for outside, inside in binds},
            )
        for link in topology["links"]:
            self.link(*link["endpoints"])
        for name, node in nodes.items():
            for command in node.get("exec", ()):
                self.nodes[name].exec(command)
        return self.nodes.values()
