"""Upgrade bundles, good and bad, on a volume that a Guest can mount. SSH would take minutes to copy them."""

import json
import shutil

from recipe import bundle, disk
from recipe.root import squash
from recipe.tools import MIB, run
from support.appliance import DIST

MOUNT = "mountpoint -q /mnt || mount -o ro LABEL=bundles /mnt"


def unpack(root, *paths):
    """The root filesystem of the image, or these parts of it."""
    run("unsquashfs", "-quiet", "-offset", disk.SLOT_A.start * MIB, "-d", root, DIST / "routelet.img", *paths)
    return root


class Bundles:
    def __init__(self, directory):
        self.directory = directory
        self.content = directory / "content"
        self.content.mkdir()

    def add(self, name, root, signer=None):
        """Makes NAME.raucb, with NAME as its version, and removes the directory `root`."""
        made, slot = self.content / f"{name}.raucb", self.directory / "slot"
        squash(root, slot)
        bundle.make_bundle(made, slot, name, signer or bundle.development_signer())
        shutil.rmtree(root)
        slot.unlink()
        return made

    def volume(self):
        volume = self.directory / "bundles.iso"
        run("xorriso", "-as", "mkisofs", "-volid", "bundles", "-r", "-output", volume, self.content)
        shutil.rmtree(self.content)
        return volume


def upgrade(guest, name, words="", **options):
    return guest.run(f"{MOUNT}; routelet system upgrade /mnt/{name}.raucb {words}", **options)


def slots(guest):
    """What `routelet system` says of slots a and b."""
    return json.loads(guest.run("routelet --json system", root=False).stdout)["slots"]
