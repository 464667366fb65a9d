"""An OpenFlow 1.3 switch in front of the router."""
