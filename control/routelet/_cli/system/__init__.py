"""The appliance's two slots: what they hold, upgrading the one that is not running, and going back."""
