"""Read the text of a crash, in whatever form it was logged or pasted."""
