"""A router in this process. It loads DPDK, so clients do not import it."""
