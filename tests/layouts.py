"""A case as public data sets and other programs lay it out, written with SimpleITK and nibabel."""

import json
import shutil

import nibabel as nib
import numpy as np
import SimpleITK
from dicom_making import write_image

from atlasseg.imaging.volumes import Image

SUFFIXES = ".nii.gz", ".nii", ".nrrd", ".nhdr", ".mha", ".mhd"


def write(volume, path, fields=None, voxels=None):
    """`voxels` stand in for the volume's, and may have layers on a fourth axis."""
    voxels = volume.voxels if voxels is None else voxels
    stored = voxels.astype(np.uint8) if voxels.dtype == bool else voxels
    ordered = np.ascontiguousarray(np.swapaxes(stored, 0, 2))
    image, grid = SimpleITK.GetImageFromArray(ordered, isVector=voxels.ndim == 4), volume.grid
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetOrigin(grid.affine[:3, 3].tolist())
    image.SetDirection((grid.affine[:3, :3] / grid.spacing_mm).ravel().tolist())
    for key, value in (fields or {}).items():
        image.SetMetaData(key, str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    SimpleITK.WriteImage(image, path, useCompression=len(path.name) % 2 == 0)
    return path


def write_each(masks, folder, pattern, value=1):
    for name, mask in masks.items():
        write(mask, folder / pattern.format(name), voxels=np.uint8(value) * mask.voxels)


def numbered(masks):
    return {name: 3 * n + 2 for n, name in enumerate(masks)}


def write_labels(masks, path):
    voxels = sum(np.int16(n) * masks[name].voxels for name, n in numbered(masks).items())
    return write(next(iter(masks.values())), path, voxels=voxels)


def write_mr(ct, path):
    write(Image(ct.grid, np.abs(ct.voxels + np.int16(1000))), path)


# Each writes one case of a library in `root`. Names of labels that no file has are `numbered`.


def plain(root, case, ct, masks, end):
    write(ct, root / case / f"ct{end}")
    write_each(masks, root / case / "structures", "{}" + end)


def pddca(root, case, ct, masks, end):
    write(ct, root / case / f"img{end}")
    write_each(masks, root / case / "structures", "{}" + end)


def han_seg(root, case, ct, masks, end):
    write(ct, root / "set_1" / case / f"{case}_IMG_CT{end}")
    write_mr(ct, root / "set_1" / case / f"{case}_IMG_MR_T1{end}")
    for name, mask in masks.items():
        path = root / "set_1" / case / f"{case}_OAR_{name}.seg.nrrd"
        write(mask, path, {"Segment0_Name": "Segment_1", "Segment0_LabelValue": 1})


def deepmind(root, case, ct, masks, end):
    write(ct, root / "test" / "oncologist" / case / f"CT_IMAGE{end}")
    write_each(masks, root / "test" / "oncologist" / case / "segmentations", "{}" + end)


def structseg(root, case, ct, masks, end):
    write(ct, root / case / f"data{end}")
    write_labels(masks, root / case / f"label{end}")


def segrap(root, case, ct, masks, end):
    write(ct, root / "cases" / case / f"image{end}")
    write(Image(ct.grid, ct.voxels + np.int16(30)), root / "cases" / case / f"image_contrast{end}")
    write_each(masks, root / "cases" / case, "{}" + end)


def segrap_as_downloaded(root, case, ct, masks, end):
    write(ct, root / "Training" / case / f"image{end}")
    write(ct, root / "Training" / case / f"image_contrast{end}")
    write_each(masks, root / "Training_OARs_Labels" / case, "{}" + end)


def nnunet(root, case, ct, masks, end):
    write(ct, root / "imagesTr" / f"{case}_0000{end}")
    write_mr(ct, root / "imagesTr" / f"{case}_0001{end}")
    write_labels(masks, root / "labelsTr" / f"{case}{end}")
    (root / "dataset.json").write_text(json.dumps({"labels": {"background": 0} | numbered(masks)}))


def decathlon(root, case, ct, masks, end):
    write(ct, root / "imagesTr" / f"{case}{end}")
    write_labels(masks, root / "labelsTr" / f"{case}{end}")
    labels = {str(n): name for name, n in numbered(masks).items()}
    (root / "dataset.json").write_text(json.dumps({"labels": labels}))


def flat(root, case, ct, masks, end):
    write(ct, root / f"{case}{end}")
    write_each(masks, root, case + "_{}_mask" + end)


def in_folders(root, case, ct, masks, end):
    write(ct, root / case / "images" / f"planning{end}")
    write_each(masks, root / case / "masks" / "final", "{}" + end)


def dcmrtstruct2nii(root, case, ct, masks, end):
    write(ct, root / case / f"image{end}")
    write_each(masks, root / case, "mask_{}" + end, 255)


def totalsegmentator(root, case, ct, masks, end):
    write(ct, root / case / f"ct{end}")
    path = write_labels(masks, root / case / "segmentations.nii.gz")
    table = "".join(
        f'<Label Key="{n}" Red="1"><![CDATA[{name}]]></Label>'
        for name, n in numbered(masks).items()
    )
    image = nib.load(path)
    image = nib.Nifti1Image(np.asarray(image.dataobj), None, image.header)
    image.header.extensions.append(nib.nifti1.Nifti1Extension(0, table.encode()))
    nib.save(image, path)


def slicer(root, case, ct, masks, end):
    write(ct, root / case / f"2 Head 3.0 B31s{end}")
    fields = {}
    for n, name in enumerate(masks):
        fields |= {f"Segment{n}_Name": name, f"Segment{n}_Layer": n, f"Segment{n}_LabelValue": 1}
    layers = np.stack([mask.voxels for mask in masks.values()], axis=-1)
    write(ct, root / case / "Segmentation.seg.nrrd", fields, layers)


def dicom_with_masks(root, case, ct, masks, end):
    write_image(root / case / "DICOM", ct.reoriented(), PatientID=case)
    write_each(masks, root / case / "rois", "{}" + end)


def zipped(root, case, ct, masks, end):
    dicom_with_masks(root.parent / "unzipped", case, ct, masks, end)
    shutil.make_archive(root / case, "zip", root.parent / "unzipped", case)


LAYOUTS = [
    plain, pddca, han_seg, deepmind, structseg, segrap, segrap_as_downloaded, nnunet, decathlon,
    flat, in_folders, dcmrtstruct2nii, totalsegmentator, slicer, dicom_with_masks, zipped,
]  # fmt: skip
