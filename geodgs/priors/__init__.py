"""What the pictures say before any fitting: masks, tracks and depth."""
