"""Points Numba at our cache. It must be imported before any kernel is defined."""

from numba import config

from geodgs.kernels.caches import cache_folder

config.CACHE_DIR = config.CACHE_DIR or str(cache_folder() / "numba")
