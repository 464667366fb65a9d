"""Tunnels: interfaces that wrap each packet in another."""
