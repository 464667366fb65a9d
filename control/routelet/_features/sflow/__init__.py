"""sFlow version 5: samples of the frames that arrive, and the interfaces' counters."""
