"""What makes the appliance's Debian a router. It knows routelet only by its command line and its file."""
