"""A small shop, as an example of each part of edrid."""
