"""A DICOM series' true planes, and the outlines that lie on them."""
