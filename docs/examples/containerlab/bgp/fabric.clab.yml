# Two spines and two leaves with unnumbered eBGP, and a dual-stack server on each leaf.
name: fabric

topology:
  defaults:
    kind: linux

  groups:
    switches:
      image: quay.io/frrouting/frr:${FRR_VERSION:=10.2.1}
      binds:
        - daemons:/etc/frr/daemons
        - __clabNodeName__.conf:/etc/frr/frr.conf
      sysctls:
        net.ipv6.conf.all.forwarding: 1
    servers:
      image: nicolaka/netshoot

  nodes:
    spine1: { group: switches }
    spine2: { group: switches }
    leaf1: { group: switches }
    leaf2: { group: switches }
    server1:
      group: servers
      exec:
        - ip addr add 10.1.1.10/24 dev eth1
        - ip addr add 2001:db8:1::10/64 dev eth1
        - ip route add 10.0.0.0/8 via 10.1.1.1
        - ip -6 route add 2001:db8::/32 via 2001:db8:1::1
    server2:
      group: servers
      exec:
        - ip addr add 10.1.2.10/24 dev eth1
        - ip addr add 2001:db8:2::10/64 dev eth1
        - ip route add 10.0.0.0/8 via 10.1.2.1
        - ip -6 route add 2001:db8::/32 via 2001:db8:2::1

  links:
    - endpoints: ["leaf1:eth1", "spine1:eth1"]
    - endpoints: ["leaf1:eth2", "spine2:eth1"]
    - endpoints: ["leaf2:eth1", "spine1:eth2"]
    - endpoints: ["leaf2:eth2", "spine2:eth2"]
    - type: veth
      mtu: 1500
      endpoints:
        - { node: server1, interface: eth1 }
        - { node: leaf1, interface: eth3 }
    - type: veth
      mtu: 1500
      endpoints:
        - { node: server2, interface: eth1 }
        - { node: leaf2, interface: eth3 }
