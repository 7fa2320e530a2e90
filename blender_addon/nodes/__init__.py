"""Building node trees."""
