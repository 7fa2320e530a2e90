"""Video and image sequences, from the file to the stored frames."""
