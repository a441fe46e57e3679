"""What is in the cache, and how it is pruned. `storage` says where it is."""
