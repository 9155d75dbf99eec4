"""The compiled extensions. Everything else about the package is in pyproject.toml.

PROBGRAD_VARIANTS=avx2,avx512 limits the CPU variants that are built, to shorten a rebuild.
"""

import os
import platform
import re
import runpy
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("probgrad/_kernels")
GENERATED = Path("build/generated")
NUMPY = Path(numpy.get_include()).parent.parent
MSVC = sys.platform == "win32"

# Neither flag changes a value: they let the compiler turn a branch or a square root into vector code.
COMMON_FLAGS = ["/O2"] if MSVC else ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv"]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mprefer-vector-width=512"]
DIRECTIVES = {"language_level": 3, "cdivision": True, "boundscheck": False, "wraparound": False}

adapters = runpy.run_path(str(KERNELS / "adapters.py"))


def cpu_variants():
    variants = {"baseline": []}
    if platform.machine() == "x86_64" and "arm64" not in os.environ.get("ARCHFLAGS", ""):
        variants |= {"avx2": AVX2, "avx512": AVX512}
    wanted = os.environ.get("PROBGRAD_VARIANTS", ",".join(variants)).split(",")
    return {name: flags for name, flags in variants.items() if name in wanted}


def extension(name, source, flags=(), **options):
    return Extension(
        name,
        [str(source)],
        include_dirs=[numpy.get_include(), str(KERNELS)],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[*COMMON_FLAGS, *flags],
        **options,
    )


def translate(extensions, **options):
    return cythonize(extensions, include_path=["."], compiler_directives=DIRECTIVES, quiet=True, **options)


def write_if_changed(path, text):
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return path


def cimported(path):
    """The .pxd files of ours that a source uses. Cython's own search misses `from package cimport module`."""
    names = re.findall(r"\w+", " ".join(re.findall(r"^from probgrad\..* cimport .*", path.read_text(), re.MULTILINE)))
    direct = {pxd for pxd in KERNELS.glob("*.pxd") if pxd.stem in names} - {path}
    return direct.union(*map(cimported, direct))


def is_stale(module):
    translation = module.with_suffix(".c")
    return translation.exists() and any(pxd.stat().st_mtime > translation.stat().st_mtime for pxd in cimported(module))


def family_extensions(path):
    """One family of kernels: translated to C once, and compiled for each CPU variant."""
    family = adapters["Family"](path.stem, path.read_text())
    module = write_if_changed(GENERATED / f"{family.name}.pyx", family.cython_source())
    stale = is_stale(module)
    (translated,) = translate([extension(f"probgrad._kernels.families.{family.name}", module)], force=stale)
    options = {"depends": [*translated.sources, *map(str, KERNELS.glob("*.h"))]}
    if family.draws:
        options["library_dirs"] = [str(NUMPY / "random/lib"), str(NUMPY / "_core/lib")]
        options["libraries"] = ["npyrandom", "npymath"]
    for variant, flags in (cpu_variants() if family.vectorised else {"baseline": []}).items():
        source = write_if_changed(GENERATED / f"{family.name}_{variant}.c", family.c_source(variant))
        yield extension(f"probgrad._kernels.families.{family.name}_{variant}", source, flags, **options)


class ParallelBuild(build_ext):
    def finalize_options(self):
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()


runtime = [extension(".".join(path.with_suffix("").parts), path) for path in sorted(KERNELS.parent.glob("*/*.pyx"))]
families = [each for path in sorted(KERNELS.glob("families/*.pyx")) for each in family_extensions(path)]
setup(ext_modules=translate(runtime, build_dir=str(GENERATED)) + families, cmdclass={"build_ext": ParallelBuild})
