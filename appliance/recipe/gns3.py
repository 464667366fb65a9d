"""The file from which GNS3 makes a template for the disk image, in version 8 of its appliance schema."""

import hashlib
import json
from pathlib import Path

_APPLIANCE_ID = "83c3b8ff-6d63-4f7c-b0ca-0976d6b934b2"  # the same for every release


def write_appliance_file(path: Path, qcow2: Path, version: str) -> None:
    with qcow2.open("rb") as file:
        md5 = hashlib.file_digest(file, "md5").hexdigest()
    machine = {
        "platform": "x86_64",
        "options": "-cpu max",  # QEMU's default lacks SSE4.2, which DPDK needs
        "cpus": 2,
        "ram": 2048,
        "hda_disk_interface": "virtio",
        "adapter_type": "virtio-net-pci",
        "adapters": 5,
        "first_port_name": "mgmt",
        "port_name_format": "eth{port1}",
        "console_type": "telnet",
        "on_close": "shutdown_signal",
    }
    image = {"filename": qcow2.name, "version": version, "filesize": qcow2.stat().st_size}
    appliance = {
        "registry_version": 8,
        "appliance_id": _APPLIANCE_ID,
        **dict.fromkeys(("name", "product_name", "vendor_name", "maintainer"), "routelet"),
        **dict.fromkeys(("vendor_url", "maintainer_email"), ""),
        "category": "router",
        "status": "experimental",
        "description": "A router that forwards on DPDK, takes its routes from FRR, and is driven from Python",
        "usage": "Log in on the console as admin, with no password. The first port is for management.",
        "default_username": "admin",
        "settings": [{"default": True, "template_type": "qemu", "template_properties": machine}],
        "images": [image | {"checksum": md5, "checksum_type": "md5"}],
        "versions": [{"name": version, "images": {"hda_disk_image": qcow2.name}}],
    }
    path.write_text(json.dumps(appliance, indent=2) + "\n")
