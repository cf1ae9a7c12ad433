"""One reader for each format of checkpoint. A file or a folder goes in; a `Checkpoint` (base.py) comes out.

`detect.py` chooses the reader. Opening a file reads only its header, and never runs code from it.
"""
