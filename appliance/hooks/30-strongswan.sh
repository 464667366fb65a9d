#!/bin/sh
# strongSwan, with its files on /data. Each boot makes there what is missing of Debian's folders.
mv /etc/swanctl /usr/share/routelet
ln -s /data/swanctl /etc
systemctl enable strongswan
