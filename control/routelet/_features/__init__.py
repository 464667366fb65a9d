"""A folder for each feature. `routelet._registry` lists them, and says what one may hold."""
