"""The generator: which kernel instances exist, what they are called, and their source files."""
