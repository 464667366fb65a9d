"""Builds the container image, as an archive for `docker load` or `podman load`."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from recipe.base import SUITES, Suite, copy_base, own_suite, read_packages
from recipe.root import copy_overlay, install_wheel, requirements, run_hook
from recipe.tools import APPLIANCE, MIB, PROJECT, BuildError, existing, hand_back, main, run

_SOURCES = APPLIANCE / "container"
_FROM_THE_APPLIANCE = (
    "usr/bin/routelet",
    "usr/share/routelet/frr/frr.conf",
    "usr/share/routelet/router.sysctl",
)
_SETTINGS = (
    # tini reaps FRR's daemons, which leave their parents.
    *(f"--config.entrypoint={word}" for word in ("tini", "--", "/usr/lib/routelet/entry_point.py")),
    "--config.env=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
    "--config.env=LANG=C.UTF-8",
    "--config.workingdir=/root",
    "--config.label=org.opencontainers.image.title=routelet",
    "--os=linux",
    "--architecture=amd64",
)


def _make_root(root: Path, suite: Suite, wheel: Path) -> None:
    appliances = read_packages(APPLIANCE.glob("packages/*.txt"), suite)
    dpdk = [name for name in appliances if name.startswith("librte-") and not name.startswith("librte-net-")]
    copy_base(root, suite, read_packages([_SOURCES / "packages.txt"], suite) + dpdk, requirements())
    install_wheel(root, suite, wheel)
    for name in _FROM_THE_APPLIANCE:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(APPLIANCE / "overlay" / name, root / name)
    copy_overlay(root, _SOURCES / "overlay")
    for hook in (APPLIANCE / "hooks/15-frr.sh", _SOURCES / "hook.sh"):
        run_hook(root, hook)


def _pack(archive: Path, root: Path, version: str, scratch: Path) -> None:
    layer, layout = scratch / "layer.tar", scratch / "layout"
    image = f"--image={layout}:routelet"
    # `umoci insert` would do, but leaves off the end of its archive, and not every runtime forgives that.
    run("tar", "-cf", layer, "--numeric-owner", "--xattrs", "--exclude=./dev/*", "-C", root, ".")
    run("umoci", "init", "--layout", layout)
    run("umoci", "new", image)
    run("umoci", "raw", "add-layer", image, layer)
    run("umoci", "config", image, *_SETTINGS, f"--config.label=org.opencontainers.image.version={version}")
    run(
        *("skopeo", "copy", "--additional-tag=routelet:latest"),
        *(f"oci:{layout}:routelet", f"docker-archive:{archive}:routelet:{version}"),
    )


def build() -> None:
    parser = argparse.ArgumentParser(prog="./dev container", description=__doc__)
    parser.add_argument("--output", type=Path, default=PROJECT / "dist", metavar="DIR", help="default: dist")
    parser.add_argument("--wheel", type=existing, required=True, metavar="FILE", help="default: ours")
    options = parser.parse_args()
    if os.geteuid():
        raise BuildError("installing Debian's packages into the image needs root")
    if not (suite := SUITES.get(own_suite())):
        raise BuildError(f"the image has this machine's release, which must be Debian {' or '.join(SUITES)}")
    os.umask(0o022)
    if not options.output.exists():
        options.output.mkdir(parents=True)
        hand_back(options.output)

    # umoci and skopeo take a colon for the end of a path, so the scratch folder is not in the user's.
    with tempfile.TemporaryDirectory(prefix="routelet-", dir="/var/tmp") as folder:
        scratch = Path(folder)
        root, archive = scratch / "root", scratch / "routelet-container.tar"
        _make_root(root, suite, options.wheel)
        _pack(archive, root, options.wheel.name.split("-")[1], scratch)
        path = Path(shutil.move(archive, options.output / archive.name))
    hand_back(path)
    print(f"container: {os.path.relpath(path)}, {path.stat().st_size // MIB} MiB")


if __name__ == "__main__":
    main("container", build)
