# h1 -- r1 == BGP == r2 -- h2, in IPv4 and IPv6.
name: bgp

topology:
  defaults:
    kind: linux
    image: routelet:latest
    image-pull-policy: never

  nodes:
    r1:
      binds:
        - r1/routelet.toml:/etc/routelet/routelet.toml
        - r1/frr.conf:/etc/frr/frr.conf
    r2: # With no routelet.toml, each link is an interface, and takes its addresses from frr.conf.
      binds:
        - r2/frr.conf:/etc/frr/frr.conf
    h1: # The same image, running nothing, serves as a host.
      entrypoint: sleep
      cmd: infinity
      exec:
        - ip address add 10.0.1.2/24 dev eth1
        - ip address add 2001:db8:1::2/64 dev eth1
        - ip route add 10.0.0.0/16 via 10.0.1.1
        - ip route add 2001:db8::/32 via 2001:db8:1::1
    h2:
      entrypoint: sleep
      cmd: infinity
      exec:
        - ip address add 10.0.2.2/24 dev eth1
        - ip address add 2001:db8:2::2/64 dev eth1
        - ip route add 10.0.0.0/16 via 10.0.2.1
        - ip route add 2001:db8::/32 via 2001:db8:2::1

  links:
    - endpoints: ["r1:eth1", "r2:eth1"]
    - endpoints: ["r1:eth2", "h1:eth1"]
    - endpoints: ["r2:eth2", "h2:eth1"]
