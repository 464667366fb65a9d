#!/bin/sh
# FRR's default files, which the container has too.
sed -E -e 's/^(bgpd|ospfd|ospf6d|isisd|bfdd|pbrd|vrrpd)=no/\1=yes/' \
	-e 's/^(zebra_options=".*)"/\1 -M dplane_fpm_nl"/' /etc/frr/daemons >/usr/share/routelet/frr/daemons
echo 'watchfrr_options="--restart-timeout=600"  # a large frr.conf takes longer than its 20 s' \
	>>/usr/share/routelet/frr/daemons
cp /etc/frr/vtysh.conf /usr/share/routelet/frr
