"""From source files to a leak-free manifest and a store of pixels."""
