"""The instances of backward attention."""
