"""The instances of forward attention."""
