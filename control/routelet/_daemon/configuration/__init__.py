"""Changes a running router's configuration safely, saves it, and keeps its history."""
