"""The GNS3 appliance file that `./dev image` has written."""

import json

from recipe.tools import PROJECT, run


def test_it_names_the_image_beside_it_by_size_and_checksum():
    appliance = json.loads((PROJECT / "dist/routelet.gns3a").read_text())
    [version], [image], [settings] = (appliance[key] for key in ("versions", "images", "settings"))
    disk = PROJECT / "dist" / version["images"]["hda_disk_image"]
    assert (image["filename"], image["filesize"]) == (disk.name, disk.stat().st_size)
    assert image["checksum"] == run("md5sum", disk).split()[0]
    assert (appliance["registry_version"], settings["template_properties"]["console_type"]) == (8, "telnet")
