"""Builds the appliance: a disk for virtual machines, one for bare metal, and a signed upgrade bundle."""

import argparse
import os
import re
import tempfile
import time
from pathlib import Path

from recipe import bundle
from recipe.base import SUITES, Suite
from recipe.disk import SLOT_A, make_disk
from recipe.gns3 import write_appliance_file
from recipe.root import make_root, squash
from recipe.tools import MIB, PROJECT, BuildError, existing, hand_back, main, run


def _version(text: str) -> str:
    if not re.fullmatch(r"[0-9A-Za-z][0-9A-Za-z.+~_-]{0,47}", text):
        raise argparse.ArgumentTypeError("use up to 48 letters, digits and .+~_-")
    return text


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev image", description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, default=PROJECT / "dist", metavar="DIR", help="default: dist")
    add("--version", type=_version, help="default: the wheel's version, and the time")
    add("--key", type=existing, metavar="FILE", help="signs the bundle; default: a development key in .keys")
    add("--certificate", type=existing, metavar="FILE", help="the key's certificate, which the image trusts")
    add(
        "--trust",
        type=existing,
        action="append",
        default=[],
        metavar="FILE",
        help="more certificates to trust",
    )
    add("--overlay", type=existing, action="append", default=[], metavar="DIR", help="copied over the root")
    add("--suite", choices=SUITES, default="bookworm", help="Debian's release; default: bookworm")
    add(
        "--wheel",
        type=existing,
        required=True,
        metavar="FILE",
        help="one built on that release; default: ours",
    )
    options = parser.parse_args()
    if bool(options.key) != bool(options.certificate):
        parser.error("--key and --certificate go together")
    return options


def build() -> None:
    options = _options()
    if os.geteuid():
        raise BuildError("installing Debian's packages into the image needs root")
    os.umask(0o022)
    signer = bundle.Signer(options.key, options.certificate) if options.key else bundle.development_signer()
    keyring = bundle.keyring([signer.certificate, *options.trust])
    suite = SUITES[options.suite]
    release = _release(options.wheel, suite)
    version = options.version or f"{release}+{time.strftime('%Y%m%d.%H%M%S', time.gmtime())}"
    if not options.output.exists():
        options.output.mkdir(parents=True)
        hand_back(options.output)

    with tempfile.TemporaryDirectory(prefix=".building-", dir=options.output) as folder:
        scratch = Path(folder)
        root, slot = scratch / "root", scratch / "slot"
        raw, qcow2, upgrade = (scratch / f"routelet.{kind}" for kind in ("img", "qcow2", "raucb"))
        bundle.check_signer(signer, keyring, scratch)
        make_root(root, suite, options.wheel, keyring, options.overlay)
        squash(root, slot)
        if (size := slot.stat().st_size) > SLOT_A.size * MIB:
            raise BuildError(f"the root filesystem takes {size // MIB} MiB, and a slot holds {SLOT_A.size}")
        bundle.make_bundle(upgrade, slot, version, signer)
        make_disk(raw, slot, version, scratch)
        run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", raw, qcow2)
        write_appliance_file(gns3 := scratch / "routelet.gns3a", qcow2, version)

        print(f"image: routelet {version}, signed with {signer.key}")
        for made in (qcow2, raw, upgrade, gns3):
            path = made.replace(options.output / made.name)
            hand_back(path)
            print(f"  {os.path.relpath(path):32}{path.stat().st_size // MIB:5} MiB")


def _release(wheel: Path, suite: Suite) -> str:
    if not (name := re.fullmatch(rf"routelet-([^-]+)-cp{suite.python.replace('.', '')}-.+\.whl", wheel.name)):
        raise BuildError(
            f"{wheel.name} is not routelet for Debian {suite.name}: build a wheel there, for --wheel"
        )
    return name[1]


if __name__ == "__main__":
    main("image", build)
