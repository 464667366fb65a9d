#!/bin/sh
# What boot/start and upgrades need.
mkdir -p /data /boot/efi
systemctl enable routelet-trial.service
# boot/start checks and mounts the disk, and systemd must not mount the ESP a second time.
mkdir -p /etc/systemd/system-generators
ln -s /dev/null /etc/systemd/system-generators/systemd-gpt-auto-generator
systemctl mask dpdk.service e2scrub_all.timer e2scrub_reap.service dpkg-db-backup.timer
