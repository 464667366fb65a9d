# Three routers in OSPF's area 0, with a PC on each.
name: triangle

topology:
  nodes:
    r1:
      kind: linux
      image: quay.io/frrouting/frr:10.2.1
      binds:
        - daemons:/etc/frr/daemons
        - r1.conf:/etc/frr/frr.conf
    r2:
      kind: linux
      image: quay.io/frrouting/frr:10.2.1
      binds:
        - daemons:/etc/frr/daemons
        - r2.conf:/etc/frr/frr.conf
    r3:
      kind: linux
      image: quay.io/frrouting/frr:10.2.1
      binds:
        - daemons:/etc/frr/daemons
        - r3.conf:/etc/frr/frr.conf
    pc1:
      kind: linux
      image: wbitt/network-multitool:alpine-extra
      exec:
        - ip addr add 192.168.1.10/24 dev eth1
        - ip route replace default via 192.168.1.1
    pc2:
      kind: linux
      image: wbitt/network-multitool:alpine-extra
      exec:
        - ip addr add 192.168.2.10/24 dev eth1
        - ip route replace default via 192.168.2.1
    pc3:
      kind: linux
      image: wbitt/network-multitool:alpine-extra
      exec:
        - ip addr add 192.168.3.10/24 dev eth1
        - ip route replace default via 192.168.3.1

  links:
    - endpoints: ["r1:eth1", "r2:eth2"]
    - endpoints: ["r2:eth1", "r3:eth2"]
    - endpoints: ["r3:eth1", "r1:eth2"]
    - endpoints: ["pc1:eth1", "r1:eth3"]
    - endpoints: ["pc2:eth1", "r2:eth3"]
    - endpoints: ["pc3:eth1", "r3:eth3"]
