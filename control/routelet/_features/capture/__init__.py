"""Captures: copies of the frames that arrive, leave or are dropped."""
