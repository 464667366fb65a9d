#!/bin/sh
# Removes drivers that a router has no use for, and all firmware but that of its NICs.
version=$(ls /usr/lib/modules)
cd "/usr/lib/modules/$version/kernel" || exit
# Without a graphics driver the console stays on the firmware's own screen.
rm -rf sound drivers/gpu drivers/media drivers/staging drivers/comedi drivers/iio drivers/isdn \
	drivers/bluetooth drivers/net/wireless drivers/net/can net/bluetooth net/mac80211 net/wireless \
	fs/btrfs fs/ceph fs/gfs2 fs/ocfs2 fs/xfs
depmod "$version"

mv /usr/lib/firmware /tmp/firmware
{
	find drivers/net -name '*.ko*' -exec modinfo --field firmware {} +
	echo intel/ice/ddp/ice.pkg
} | sort -u | while read -r name; do
	[ ! -f "/tmp/firmware/$name" ] || install -Dm644 "/tmp/firmware/$name" "/usr/lib/firmware/$name"
done
rm -rf /tmp/firmware /usr/share/i18n /var/cache/debconf /var/lib/dpkg/*-old
