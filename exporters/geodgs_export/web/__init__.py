"""One HTML file that plays a run: its writer, its encoding of splats, and its player."""
