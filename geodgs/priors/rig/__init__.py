"""What a rig's views say together: the background's depth, and the subject's shape and motion."""
