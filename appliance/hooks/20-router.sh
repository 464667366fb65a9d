#!/bin/sh
# routelet and FRR, with their files on /data.
/usr/lib/routelet/guest list-devices >/usr/share/routelet/dpdk-devices.json

rm -r /etc/frr
ln -s /data/frr /data/routelet /etc
systemctl enable routelet-setup routelet routelet-scripts frr routelet-frr-saved.path
# Logins wait for network.target, and must not wait for these two. A drop-in cannot take an ordering away.
sed -i -E '/^Before=/s/network\.target//' /usr/lib/systemd/system/routelet.service /usr/lib/systemd/system/frr.service
