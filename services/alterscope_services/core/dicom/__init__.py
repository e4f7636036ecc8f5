"""Results as DICOM objects that belong in the source image's study."""
