"""The primitives that work on the spatial axes of images: windows, resizing and resampling."""
