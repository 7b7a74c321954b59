"""Run as a kernel starts, to export 2 files for each figure in place of 15.

For tests that run a notebook again: its first run checks every size and format.
"""

from tooldecode.display import export

export.SIZES = {"blog": export.SIZES["blog"]}
export._METADATA = {"png": export._METADATA["png"]}
del export
