"""Hooks: a rule hands packets to a program, which decides their fate."""
