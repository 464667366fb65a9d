"""Builds the appliance's images, and boots them under QEMU."""
