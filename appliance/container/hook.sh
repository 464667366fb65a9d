#!/bin/sh
# FRR has the appliance's defaults, and logs where `docker logs` reads.
cp /usr/share/routelet/frr/* /etc/frr
sed -i '/^log syslog/d' /etc/frr/frr.conf
echo 'frr_global_options="--log stdout --log-level informational"' >>/etc/frr/daemons

# zebra reads this too, so that a frr.conf from elsewhere needs no line for routelet.
grep '^fpm ' /etc/frr/frr.conf >/usr/share/routelet/zebra.conf
sed -i 's|^\(zebra_options=".*\)"|\1 -f /usr/share/routelet/zebra.conf"|' /etc/frr/daemons

mkdir /etc/routelet
python3 -m compileall -q /usr/local/lib/python3*/dist-packages/routelet
