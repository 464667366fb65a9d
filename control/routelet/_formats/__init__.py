"""The grammar of `ip`, route lists, MRT and pcapng. Nothing here talks to a router."""
