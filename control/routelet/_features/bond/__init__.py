"""Bonds: several ports as one interface, by LACP or with one active at a time."""
