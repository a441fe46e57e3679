"""Recipes, locks, sources, toolchains and the build stages."""
