"""The OpenFlow channel: the connections by which controllers drive the switch.

`editor` holds the settings and opens what they name. `transport` moves bytes, on a thread of its own, for a
`session` on each connection. The sessions share one `datapath`.
"""
