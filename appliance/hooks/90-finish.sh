#!/bin/sh
# Does once what a read-only root would otherwise do at every boot.
python3 -m compileall -q /usr/lib/routelet /usr/local/lib/python3*/dist-packages/routelet
ldconfig
systemd-sysusers
journalctl --update-catalog
touch /etc/.updated /var/.updated # later than /usr, which tells systemd that these are done
