"""The DICOM gateway: a PACS sends an image, and gets the explanation back in its study."""
