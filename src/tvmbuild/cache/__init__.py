"""The per-user cache: what an audit keeps in it, what it holds in all, and how it is pruned."""
