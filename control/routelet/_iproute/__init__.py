"""The language of `ip`: its commands, its output, and files of routes. Nothing here talks to a router."""
