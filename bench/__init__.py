"""Races Kiln against its peers on a GPU. Run `python -m bench --help`."""
