"""Builds the Cython core. GRAPPLER_CHECKED=1 turns on every bounds check, for tests and fuzzing."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("GRAPPLER_CHECKED") == "1"
GNU_FLAGS = ["-std=c++17", "-g0", "-fno-plt", "-O1" if CHECKED else "-O3"]
COMPILER_FLAGS = ["/std:c++17"] if sys.platform == "win32" else GNU_FLAGS
BUILD_FOLDER = "build/checked" if CHECKED else "build/release"

extensions = [
    Extension(
        f"grappler_core.{source.stem}",
        [source.as_posix()],
        language="c++",
        define_macros=[("_GLIBCXX_ASSERTIONS", None)] if CHECKED else [],
        extra_compile_args=COMPILER_FLAGS,
    )
    for source in sorted(Path("grappler_core").glob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir=BUILD_FOLDER,
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
    options={"build": {"build_base": BUILD_FOLDER}, "build_ext": {"parallel": os.cpu_count()}},
)
