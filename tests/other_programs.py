"""What other makers' programs say of the files that we write."""

import subprocess

from atlasseg.formats.images.files import read_mask


def validator_errors(program, path):
    done = subprocess.run([program("dciodvfy"), path], capture_output=True, check=False)
    lines = done.stderr.decode("latin-1").splitlines()
    assert {"RTStructureSet", "CTImage", "DeformableSpatialRegistration"} & set(lines), lines
    return [line for line in lines if "Error" in line]


def plastimatch_masks(program, rtstruct, ct_folder, out):
    arguments = ["--input", rtstruct, "--referenced-ct", ct_folder, "--output-prefix", out]
    call = [program("plastimatch"), "convert", *arguments, "--prefix-format", "nrrd"]
    subprocess.run(call, check=True, capture_output=True)
    return {path.stem: read_mask(path) for path in out.glob("*.nrrd")}
