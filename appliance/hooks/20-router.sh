#!/bin/sh
# routelet and FRR, with their files on /data.
/usr/lib/routelet/guest list-devices >/usr/share/routelet/dpdk-devices.json

sed -E -e 's/^(bgpd|ospfd|ospf6d|isisd|bfdd|pbrd)=no/\1=yes/' \
	-e 's/^(zebra_options=".*)"/\1 -M dplane_fpm_nl"/' /etc/frr/daemons >/usr/share/routelet/frr/daemons
echo 'watchfrr_options="--restart-timeout=600"  # a large frr.conf takes longer than its 20 s' \
	>>/usr/share/routelet/frr/daemons
cp /etc/frr/vtysh.conf /usr/share/routelet/frr
rm -r /etc/frr
ln -s /data/frr /data/routelet /etc
systemctl enable routelet-setup routelet routelet-scripts frr routelet-frr-saved.path
# Logins wait for network.target, and must not wait for these two. A drop-in cannot take an ordering away.
sed -i -E '/^Before=/s/network\.target//' /usr/lib/systemd/system/routelet.service /usr/lib/systemd/system/frr.service
