"""Owns the descriptors, and carries out plans with them. It blocks: never call it from trio."""
