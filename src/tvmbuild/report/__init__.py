"""A module per output format. Nothing below this package prints."""
