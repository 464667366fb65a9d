"""A router in this process. Importing `engine` loads no native code; making an `Engine` does."""
