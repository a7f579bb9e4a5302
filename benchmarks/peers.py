"""Registers one pair with one tool, on one thread, and prints its CPU time and peak memory.

`registration.py` runs this in a new process for each pair. The atlas's organs are warped into the
work folder after the clock has stopped.
"""

import argparse
import json
import resource
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

# A tool takes the target's CT, the atlas's CT and a work folder. It returns its CPU seconds, and a
# function that writes one of the atlas's masks as shares on the target's grid.
Warp = Callable[[Path, Path], None]


def call(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True, capture_output=True)


def atlasseg(target: Path, atlas: Path, work: Path, recipe: str = "default") -> tuple[float, Warp]:
    from atlasseg.formats.images.files import read_image, read_mask
    from atlasseg.formats.images.nifti import write_nifti
    from atlasseg.formats.text.recipes import read_recipe
    from atlasseg.imaging.resample import resample
    from atlasseg.registration.prepare import prepare
    from atlasseg.registration.register import register

    settings, images = read_recipe(recipe).registration, [read_image(target), read_image(atlas)]
    # The first round loads or compiles the kernels, and the second is the one that counts.
    for _ in range(2):
        start = time.process_time()
        found = register(*(prepare(ct, settings.detail_mm) for ct in images), settings)
        seconds = time.process_time() - start

    def warp(mask: Path, out: Path) -> None:
        soft = read_mask(mask).softened()
        write_nifti(resample(soft, images[0].reoriented().grid, found.deformation), out)

    return seconds, warp


def aladin(target: Path, atlas: Path, work: Path) -> None:
    files = "-ref", target, "-flo", atlas, "-aff", work / "a.txt", "-res", work / "r.nii"
    call("reg_aladin", *files, "-pad", -1000, "-omp", 1)


def niftyreg(target: Path, atlas: Path, work: Path) -> tuple[float, Warp]:
    aladin(target, atlas, work)
    files = "-ref", target, "-flo", atlas, "-aff", work / "a.txt", "-cpp", work / "c.nii"
    call("reg_f3d", *files, "-res", work / "r.nii", "--lncc", -2, "-sx", -5, "-omp", 1)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)

    def warp(mask: Path, out: Path) -> None:
        files = "-ref", target, "-flo", as_floats(mask, work), "-trans", work / "c.nii"
        call("reg_resample", *files, "-res", out, "-inter", 1, "-pad", 0)

    return used.ru_utime + used.ru_stime, warp


def as_floats(path: Path, work: Path, offset: float = 0.0) -> Path:
    import SimpleITK

    out = work / f"float-{path.parent.name}-{path.name.removesuffix('.gz')}"
    SimpleITK.WriteImage(SimpleITK.ReadImage(path, SimpleITK.sitkFloat32) + offset, out)
    return out


def greedy(target: Path, atlas: Path, work: Path) -> tuple[float, Warp]:
    from picsl_greedy import Greedy3D

    fixed, moving = (as_floats(path, work, 1000) for path in (target, atlas))
    pair = f"-threads 1 -V 0 -i {fixed} {moving} -m NCC 2x2x2"
    start = time.process_time()
    Greedy3D().execute(f"{pair} -a -ia-image-centers -n 100x50x0 -o {work}/a.mat")
    seconds = time.process_time() - start
    # Its own affine often fails on these scans, so it goes on from NiftyReg's, which is not timed.
    aladin(target, atlas, work)
    start = time.process_time()
    Greedy3D().execute(f"{pair} -it {work}/a.txt -n 100x50x20 -o {work}/w.nii")
    seconds += time.process_time() - start

    def warp(mask: Path, out: Path) -> None:
        files = f"-rf {fixed} -rm {as_floats(mask, work)} {out} -r {work}/w.nii {work}/a.txt"
        Greedy3D().execute(f"-threads 1 -V 0 {files}")

    return seconds, warp


def elastix(target: Path, atlas: Path, work: Path) -> tuple[float, Warp]:
    import itk

    fixed, moving = (itk.imread(as_floats(path, work, 1000)) for path in (target, atlas))
    maps = itk.ParameterObject.New()
    maps.AddParameterMap(maps.GetDefaultParameterMap("affine", 3))
    maps.AddParameterMap(maps.GetDefaultParameterMap("bspline", 3, 16.0))
    maps.SetParameter(0, "AutomaticTransformInitialization", "true")
    maps.SetParameter(0, "AutomaticTransformInitializationMethod", "CenterOfGravity")
    maps.SetParameter(1, "MaximumNumberOfIterations", "500")
    method = itk.ElastixRegistrationMethod.New(fixed, moving, parameter_object=maps)
    method.SetNumberOfThreads(1)
    start = time.process_time()
    method.Update()
    seconds = time.process_time() - start
    found = method.GetTransformParameterObject()
    found.SetParameter("FinalBSplineInterpolationOrder", "1")

    def warp(mask: Path, out: Path) -> None:
        itk.imwrite(itk.transformix_filter(itk.imread(as_floats(mask, work)), found), out)

    return seconds, warp


TOOLS = {tool.__name__: tool for tool in (atlasseg, niftyreg, greedy, elastix)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=TOOLS)
    parser.add_argument("folders", nargs=3, type=Path, help="the target, the atlas, and for work")
    arguments = parser.parse_args()
    target, atlas, work = arguments.folders
    seconds, warp = TOOLS[arguments.tool](target / "ct.nii.gz", atlas / "ct.nii.gz", work)
    who = resource.RUSAGE_CHILDREN if arguments.tool == "niftyreg" else resource.RUSAGE_SELF
    peak_mib = resource.getrusage(who).ru_maxrss / 1024
    for mask in (atlas / "structures").iterdir():
        warp(mask, work / mask.name)
    print(json.dumps({"seconds": seconds, "peak_mib": peak_mib}))
