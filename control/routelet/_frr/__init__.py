"""Reads the routes that FRR has selected, and compares them with a router's, for audits and labs."""
