"""A rig trains as a video does, from seeds that all of its views agree on."""
