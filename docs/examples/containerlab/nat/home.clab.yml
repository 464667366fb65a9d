# Two PCs behind a gateway that masquerades, on a line with 10 ms of delay each way.
name: home

topology:
  kinds:
    linux:
      image: alpine:3

  nodes:
    isp:
      kind: frr
      image: quay.io/frrouting/frr:10.2.1
      startup-config: isp.conf
      extras:
        frr:
          daemons: [staticd]
      exec:
        - tc qdisc add dev eth1 root netem delay 10ms
    gateway: # As an FRR node, it is a routelet router. As a plain Linux node, the kernel would translate.
      kind: frr
      image: quay.io/frrouting/frr:10.2.1
      extras:
        frr:
          daemons: [staticd]
      exec:
        - ip addr add 192.168.1.1/24 dev eth1
        - ip addr add 203.0.113.2/30 dev eth2
        - ip route replace default via 203.0.113.1
        - sysctl -w net.ipv4.ip_forward=1
        - iptables -t nat -A POSTROUTING -o eth2 -j MASQUERADE
        - tc qdisc add dev eth2 root netem delay 10ms rate 20mbit
    lan:
      kind: bridge
    pc1:
      kind: linux
      exec:
        - ip addr add 192.168.1.11/24 dev eth1
        - sh -c "ip route del default && ip route add default via 192.168.1.1"
    pc2:
      kind: linux
      exec:
        - ip addr add 192.168.1.12/24 dev eth1
        - sh -c "ip route del default && ip route add default via 192.168.1.1"

  links:
    - endpoints: ["pc1:eth1", "lan:port1"]
    - endpoints: ["pc2:eth1", "lan:port2"]
    - endpoints: ["gateway:eth1", "lan:port3"]
    - endpoints: ["gateway:eth2", "isp:eth1"]
