#!/bin/sh
# One user, with no password until it is given one or a key. Only the console's login accepts that.
systemd-sysusers
passwd --delete admin
sed -i -e '/^@include common-auth/{r /etc/pam.d/common-auth' -e 'd}' /etc/pam.d/login
sed -i 's/ nullok//' /etc/pam.d/common-auth
chmod 440 /etc/sudoers.d/routelet

ln -sf /run/issue /etc/issue
rm -rf /etc/motd /etc/update-motd.d
ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
systemctl enable ssh systemd-networkd systemd-resolved systemd-timesyncd routelet-password.path
systemctl mask systemd-networkd-wait-online.service
