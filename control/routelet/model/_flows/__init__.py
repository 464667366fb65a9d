"""What an OpenFlow 1.3 switch holds. Numbers are the protocol's own, and text is that of ovs-ofctl."""
