"""Signed upgrade bundles, in RAUC's format, and the keys that sign them."""

import configparser
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from recipe.tools import APPLIANCE, PROJECT, BuildError, hand_back, run

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


class Signer(NamedTuple):
    key: Path
    certificate: Path


def make_signer(directory: Path) -> Signer:
    """The self-signed pair in `directory`, which is made if it is not there."""
    signer = Signer(directory / "development.key", directory / "development.crt")
    if not signer.certificate.exists():
        directory.mkdir(mode=0o700, exist_ok=True)
        run(
            *("openssl", "req", "-x509", "-newkey", "rsa:3072", "-noenc", "-days", 36500),
            *("-subj", "/CN=routelet development", "-keyout", signer.key, "-out", signer.certificate),
        )
        hand_back(directory, *signer)
    return signer


def development_signer() -> Signer:
    return make_signer(PROJECT / ".keys")


def keyring(files: Iterable[Path]) -> str:
    """The certificates in these files, and nothing else: one may hold its private key too."""
    certificates = []
    for file in files:
        if not (found := _CERTIFICATE.findall(file.read_text(errors="replace"))):
            raise BuildError(f"{file} holds no certificate in PEM format")
        certificates += found
    return "\n".join([*certificates, ""])


def check_signer(signer: Signer, trusted: str, scratch: Path) -> None:
    """Fails unless a router with the keyring `trusted` would accept what `signer` signs."""
    sample, ring = scratch / "sample", scratch / "keyring.pem"
    sample.write_bytes(b"?" * 8192)  # RAUC refuses a bundle of one block
    ring.write_text(trusted)
    try:
        make_bundle(scratch / "sample.raucb", sample, "0", signer, f"--keyring={ring}")
    except BuildError as error:
        reason = str(error).splitlines()[-1]
        raise BuildError(f"cannot sign with {signer.key} and {signer.certificate}: {reason}") from None


def make_bundle(bundle: Path, slot: Path, version: str, signer: Signer, *options: str) -> None:
    system = configparser.ConfigParser()
    system.read(APPLIANCE / "overlay/etc/rauc/system.conf")
    with tempfile.TemporaryDirectory(dir=slot.parent) as content:
        Path(content, "root.img").hardlink_to(slot)
        Path(content, "manifest.raucm").write_text(
            f"[update]\ncompatible={system['system']['compatible']}\nversion={version}\n"
            "[bundle]\nformat=verity\n[image.root]\nfilename=root.img\n"
        )
        run(
            *("rauc", "bundle", f"--key={signer.key}", f"--cert={signer.certificate}", *options),
            *("--mksquashfs-args=-noD -noF", content, bundle),  # the slot is compressed already
        )
