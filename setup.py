"""The compiled extensions. Everything else about the package is in pyproject.toml.

PROBGRAD_VARIANTS=avx2,avx512 limits the CPU variants that are built; `native` is the best one for this machine.
"""

import os
import platform
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build import build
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
LINK_FLAGS = []
if os.environ.get("PROBGRAD_SANITIZE"):  # see `make sanitize`
    LINK_FLAGS = ["-fsanitize=address,undefined,float-cast-overflow"]
    COMMON_FLAGS += ["-O1", "-g1", "-DPG_SANITIZED=1", *LINK_FLAGS]
    DIRECTIVES["boundscheck"] = True

adapters = runpy.run_path(str(KERNELS / "adapters.py"))


def runs_here(flags):
    """Whether this CPU has every instruction set that the flags ask for. NumPy has already looked."""
    features = numpy._core._multiarray_umath.__cpu_features__
    names = [flag.removeprefix("-m").upper().replace("FMA", "FMA3") for flag in flags if "=" not in flag]
    return all(features.get(name) for name in names)


def cpu_variants():
    """The variants to build, with their flags, slowest first."""
    variants = {"baseline": []}
    if platform.machine() == "x86_64" and "arm64" not in os.environ.get("ARCHFLAGS", ""):
        variants |= {"avx2": AVX2, "avx512": AVX512}
    wanted = (os.environ.get("PROBGRAD_VARIANTS") or ",".join(variants)).split(",")
    if wanted == ["native"]:
        wanted = [name for name, flags in variants.items() if runs_here(flags)][-1:]
    if not set(wanted) <= set(variants):
        sys.exit(f"PROBGRAD_VARIANTS={','.join(wanted)}: give `native`, or some of {','.join(variants)}.")
    return {name: flags for name, flags in variants.items() if name in wanted}


def extension(name, source, flags=(), **options):
    return Extension(
        name,
        [str(source)],
        include_dirs=[numpy.get_include(), str(KERNELS)],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[*COMMON_FLAGS, *flags],
        extra_link_args=LINK_FLAGS,
        **options,
    )


def write_if_changed(path, text):
    if not path.exists() or path.read_text("utf-8") != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return path


def cimported(path):
    """The .pxd files of ours that a source uses. Cython's own search misses `from package cimport module`."""
    lines = re.findall(r"^from probgrad\..* cimport .*", path.read_text("utf-8"), re.MULTILINE)
    names = re.findall(r"\w+", " ".join(lines))
    direct = {pxd for pxd in KERNELS.glob("*.pxd") if pxd.stem in names} - {path}
    return direct.union(*map(cimported, direct))


def headers(path):
    """The .h files of ours that a source includes, itself or through others."""
    texts = [each.read_text("utf-8") for each in (path, *cimported(path))]
    direct = {header for header in KERNELS.glob("*.h") if any(f'"{header.name}"' in text for text in texts)} - {path}
    return direct.union(*map(headers, direct))


def translate(modules, jobs, **options):
    """Cython to C. Returns the modules with the C files as their sources."""
    return cythonize(modules, nthreads=jobs, include_path=["."], compiler_directives=DIRECTIVES, quiet=True, **options)


def family_module(family):
    """A family with its adapters, as Cython. It is translated once, and each variant's C file includes the result."""
    module = write_if_changed(GENERATED / f"{family.name}.pyx", family.cython_source())
    translation = module.with_suffix(".c")
    if translation.exists() and any(pxd.stat().st_mtime > translation.stat().st_mtime for pxd in cimported(module)):
        translation.unlink()
    return extension(f"probgrad._kernels.families.{family.name}", module)


def family_variants(family):
    included = headers(KERNELS / "families" / f"{family.name}.pyx") | headers(KERNELS / "types.pxd")
    options = {"depends": [str(GENERATED / f"{family.name}.c"), *map(str, included)]}
    if family.draws:
        options["library_dirs"] = [str(NUMPY / "random/lib"), str(NUMPY / "_core/lib")]
        options["libraries"] = ["npyrandom", "npymath"]
    for variant, flags in (cpu_variants() if family.vectorised else {"baseline": []}).items():
        source = write_if_changed(GENERATED / f"{family.name}_{variant}.c", family.c_source(variant))
        yield extension(f"probgrad._kernels.families.{family.name}_{variant}", source, flags, **options)


class BuildKernels(build_ext):
    """Translates only when there is something to compile, so that metadata and the sdist do not wait for Cython."""

    def run(self):
        self.parallel = self.parallel or os.cpu_count()
        translate([family_module(family) for family in families], self.parallel)
        for module, translated in zip(runtime, translate(runtime, self.parallel, build_dir=str(GENERATED))):
            module.depends = [*map(str, headers(Path(module.sources[0])))]
            module.sources = translated.sources
        # Largest first, so that no core is left compiling a long file alone at the end.
        self.extensions.sort(key=lambda module: -os.path.getsize(module.sources[0]))
        super().run()

    def get_source_files(self):
        return []  # MANIFEST.in lists the real sources; the generated ones stay out of the sdist


class FreshBuild(build):
    """A wheel takes whatever lies in the build folder, so begin without what an earlier build left there."""

    def run(self):
        shutil.rmtree(self.build_lib, ignore_errors=True)
        super().run()


families = [adapters["Family"](path.stem, path.read_text("utf-8")) for path in sorted(KERNELS.glob("families/*.pyx"))]
runtime = [extension(".".join(path.with_suffix("").parts), path) for path in sorted(KERNELS.parent.glob("*/*.pyx"))]

if __name__ == "__main__":  # Cython's worker processes may import this file
    setup(
        ext_modules=runtime + [module for family in families for module in family_variants(family)],
        cmdclass={"build": FreshBuild, "build_ext": BuildKernels},
    )
