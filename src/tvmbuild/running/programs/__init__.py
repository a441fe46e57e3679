"""Programs that run inside the environment under test, with only the standard library."""
