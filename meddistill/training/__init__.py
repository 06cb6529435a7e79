"""One loop, the tasks that plug into it, and the soft-label bank."""
