"""Files, images and caches, with no knowledge of scenes."""
