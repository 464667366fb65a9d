"""The language of `ip`: its commands and its output."""
