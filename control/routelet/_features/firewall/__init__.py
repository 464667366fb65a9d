"""The firewall and NAT: nftables rulesets, compiled for the data plane.

`nft` turns text into JSON, `listing` reads that, and `compiler` makes a `program` of it, through `rule`,
`operands` and `sets`. `engine` puts it in force, and with twins `kernel` keeps it equal to the kernel's.
"""
