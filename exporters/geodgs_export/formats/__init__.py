"""The file formats of a bake."""
