"""A start for training on video, where one camera leaves much open.

Optical flow is chained into tracks. Those that a fixed point explains seed the static layer; the
rest seed the moving layer, and teach the deformation its first motion.
"""
