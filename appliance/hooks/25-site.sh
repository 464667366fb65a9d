#!/bin/sh
# The firewall, and DHCP on the twins. Each of the two services waits for its file in /data/routelet.
systemctl enable dhcpcd dnsmasq
# routelet loads the ruleset. This unit would load another, and in management's namespace.
systemctl mask nftables.service
rm /etc/nftables.conf
# With these, an ISP would set management's name servers, host name and clock.
rm /usr/lib/dhcpcd/dhcpcd-hooks/*
ln -sf /data/routelet/dhcpcd.conf /etc
mkdir -p /var/lib/misc
ln -s /data/state/dnsmasq.leases /var/lib/misc
